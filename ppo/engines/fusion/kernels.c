/* The kernels that every step shares: two ways to multiply matrices, and the loop of an epoch.

   Both products add A B to C, where A is [rows, inner], B is [inner, columns], and each matrix
   comes with its two strides. Neither allocates, nor touches memory outside its matrices. */

#include <stdint.h>
#include <string.h>

/* A tile of C stays in registers: up to 6 rows of TILE_VECTORS vectors. */
#if defined(__AVX512F__)
#define LANES 16
#define TILE_VECTORS 4
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX__)
#define LANES 8
#define TILE_VECTORS 2
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANES 4
#define TILE_VECTORS 2
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif
#define TILE_ROWS 6
#define PANEL_WIDTH (TILE_VECTORS * LANES)
#define PANEL_DEPTH 96 /* so that a panel of B fits in the first-level cache */

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define AT(address) (*(Vector *)(address))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#ifdef __clang__
#define INTERLEAVE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define INTERLEAVE(a, b, ...) __builtin_shuffle(a, b, (Mask){__VA_ARGS__})
#endif

/* Adds to one tile of C. `rows` and `vectors` are constants wherever this is inlined. */
INLINE void tile(int rows, int vectors, long inner, const float *a, long a_row, long a_inner,
                 const float *b, long b_inner, float *c, long c_row) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = AT(c + i * c_row + j * LANES);
    for (long k = 0; k < inner; k++, a += a_inner, b += b_inner)
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += a[i * a_row] * AT(b + j * LANES);
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) AT(c + i * c_row + j * LANES) = sums[i][j];
}

/* Defines a function that adds to a strip of C, which is `vectors` wide, a tile at a time. */
#define DEFINE_STRIP(name, vectors)                                                                \
    static __attribute__((noinline)) void name(long rows, long inner, const float *a, long a_row,  \
                                               long a_inner, const float *b, long b_inner,         \
                                               float *c, long c_row) {                             \
        for (; rows >= TILE_ROWS; rows -= TILE_ROWS, a += TILE_ROWS * a_row, c += TILE_ROWS * c_row) \
            tile(TILE_ROWS, vectors, inner, a, a_row, a_inner, b, b_inner, c, c_row);              \
        for (; rows >= 2; rows -= 2, a += 2 * a_row, c += 2 * c_row)                               \
            tile(2, vectors, inner, a, a_row, a_inner, b, b_inner, c, c_row);                      \
        if (rows) tile(1, vectors, inner, a, a_row, a_inner, b, b_inner, c, c_row);                \
    }
DEFINE_STRIP(wide_strip, TILE_VECTORS)
DEFINE_STRIP(narrow_strip, 1)

/* Copies a square of LANES by LANES floats, transposed. */
static void transpose(const float *from, long from_stride, float *to, long to_stride) {
    Vector old[LANES], new[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) old[i] = AT(from + i * from_stride);
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            new[2 * i] = INTERLEAVE(old[i], old[i + LANES / 2], LOW_HALVES);
            new[2 * i + 1] = INTERLEAVE(old[i], old[i + LANES / 2], HIGH_HALVES);
        }
        UNROLLED for (int i = 0; i < LANES; i++) old[i] = new[i];
    }
    UNROLLED for (int i = 0; i < LANES; i++) AT(to + i * to_stride) = old[i];
}

/* Copies a matrix from any strides to any others. */
static __attribute__((noinline)) void copy(long rows, long columns, const float *from, long from_row,
                                           long from_column, float *to, long to_row, long to_column) {
    if (from_row == 1 && to_column == 1 && rows >= LANES && columns >= LANES) {
        /* The last square of each side overlaps the one before it. */
        for (long j = 0; j < columns; j += LANES)
            for (long i = 0; i < rows; i += LANES) {
                long row = SMALLER(i, rows - LANES), column = SMALLER(j, columns - LANES);
                transpose(from + row + column * from_column, from_column, to + row * to_row + column, to_row);
            }
        return;
    }
    for (long j = 0; j < columns; j++)
        for (long i = 0; i < rows; i++) to[i * to_row + j * to_column] = from[i * from_row + j * from_column];
}

/* Multiplies with vectors along the columns. It is fastest if those are contiguous in B and C. */
void outer_products(long rows, long columns, long inner, const float *a, long a_row, long a_inner,
                    const float *b, long b_inner, long b_column, float *c, long c_row, long c_column) {
    float b_copy[PANEL_DEPTH * PANEL_WIDTH] __attribute__((aligned(64)));
    float c_copy[PANEL_DEPTH * PANEL_WIDTH] __attribute__((aligned(64)));
    long panels = (inner + PANEL_DEPTH - 1) / PANEL_DEPTH, even_depth = (inner + panels - 1) / panels;
    for (long column = 0, width; column < columns; column += width) {
        width = columns - column >= PANEL_WIDTH ? PANEL_WIDTH : LANES;
        __typeof__(wide_strip) *strip = width == LANES ? narrow_strip : wide_strip;
        long filled = SMALLER(width, columns - column);
        for (long k = 0; k < inner; k += even_depth) {
            long depth = SMALLER(even_depth, inner - k), panel_inner = b_inner;
            const float *panel = b + k * b_inner + column * b_column, *left = a + k * a_inner;
            if (b_column != 1 || filled < width) {
                if (filled < width) memset(b_copy, 0, depth * width * sizeof(float));
                copy(depth, filled, panel, b_inner, b_column, b_copy, width, 1);
                panel = b_copy, panel_inner = width;
            }
            if (c_column == 1 && filled == width) {
                strip(rows, depth, left, a_row, a_inner, panel, panel_inner, c + column, c_row);
                continue;
            }
            for (long row = 0; row < rows; row += PANEL_DEPTH) {
                long height = SMALLER(PANEL_DEPTH, rows - row);
                float *part = c + row * c_row + column * c_column;
                memset(c_copy, 0, height * width * sizeof(float));
                copy(height, filled, part, c_row, c_column, c_copy, width, 1);
                strip(height, depth, left + row * a_row, a_row, a_inner, panel, panel_inner, c_copy, width);
                copy(height, filled, c_copy, width, 1, part, c_row, c_column);
            }
        }
    }
}

/* Multiplies with vectors along the inner axis, which must be contiguous in A and B. */
void dot_products(long rows, long columns, long inner, const float *a, long a_row, long a_inner,
                  const float *b, long b_inner, long b_column, float *c, long c_row, long c_column) {
    if (inner < LANES) {
        outer_products(rows, columns, inner, a, a_row, a_inner, b, b_inner, b_column, c, c_row, c_column);
        return;
    }
    Mask lane;
    for (int i = 0; i < LANES; i++) lane[i] = i;
    for (long column = 0; column < columns; column += LANES) {
        long count = SMALLER(LANES, columns - column);
        for (long row = 0; row < rows; row++) {
            Vector sums[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) sums[j] = (Vector){0};
            for (long k = 0; k < inner; k += LANES) {
                /* The last vector overlaps the one before it, so some of its lanes are cleared. */
                long start = SMALLER(k, inner - LANES);
                Mask is_new = lane >= (int32_t)(k - start);
                Vector left = (Vector)((Mask)AT(a + row * a_row + start) & is_new);
                const float *right = b + column * b_column + start;
                UNROLLED for (int j = 0; j < LANES; j++) {
                    sums[j] += left * (Vector)((Mask)AT(right) & is_new);
                    right += j + 1 < count ? b_column : 0;
                }
            }
            /* Fold the vectors into one, which holds the sum of each. */
            UNROLLED for (int half = LANES / 2; half > 0; half /= 2)
                UNROLLED for (int j = 0; j < LANES / 2; j++)
                    if (j < half)
                        sums[j] = INTERLEAVE(sums[j], sums[j + half], LOW_HALVES) +
                                  INTERLEAVE(sums[j], sums[j + half], HIGH_HALVES);
            float *result = c + row * c_row + column * c_column, totals[LANES];
            AT(totals) = sums[0];
            if (c_column == 1 && count == LANES)
                AT(result) += AT(totals);
            else
                for (long j = 0; j < count; j++) result[j * c_column] += totals[j];
        }
    }
}

/* Runs a step once for each of `rows`, which is copied to `input`, and keeps each `output`.
   Returns whether an index was out of range, and then stops. */
int repeat(int (*step)(char *const *), char *const *memory, long count, const char *rows, char *input,
           long input_bytes, char *results, const char *output, long output_bytes) {
    for (long i = 0; i < count; i++) {
        memcpy(input, rows + i * input_bytes, input_bytes);
        if (step(memory)) return 1;
        memcpy(results + i * output_bytes, output, output_bytes);
    }
    return 0;
}
