"""Writing the C source of a step. It holds numbers and our own formulas, and no user's text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import resources

from ppo.engines.fusion.blocks import Blocks
from ppo.engines.fusion.loop_code import transposed_view, write_loop
from ppo.engines.fusion.loops import Loop, LoopStage
from ppo.engines.fusion.memory import SCRATCH, MemoryPlan
from ppo.engines.fusion.statements import Assignment, Buffer, View

# A product with fewer rows or columns than these is quicker as dot products.
_FEW_ROWS, _FEW_COLUMNS = 4, 8
_BATCH, _ROW, _COLUMN, _INNER = range(4)


def read_c_file(name: str) -> str:
    return resources.files("ppo.engines.fusion").joinpath(name).read_text(encoding="utf-8")


@dataclass
class SourceWriter:
    """Collects the C functions of a step.

    An entry point takes the addresses of the memory plan's storages, and returns whether an index
    was out of range.
    """

    blocks: Blocks
    memory: MemoryPlan
    transposed: set[Buffer]
    per_thread: set[Buffer]
    variables: set[Buffer]
    _loop_names: dict[str, str] = field(default_factory=dict)  # by the function's text
    _entry_points: list[str] = field(default_factory=list)

    def add_entry_point(self, stages: Sequence[LoopStage]) -> str:
        """Write a function that runs these stages, and return its name."""
        name = f"run_{len(self._entry_points)}"
        lines = ["int bad = 0;"]
        for stage in stages:
            calls = [self._call(loop) for loop in stage.loops]
            lines += self._for_each_block(calls) if stage.on_blocks else calls
        body = "".join(f"    {line}\n" for line in [*lines, "return bad;"])
        self._entry_points.append(f"ENTRY_POINT int {name}(char *const *memory) {{\n{body}}}")
        return name

    def text(self) -> str:
        loops = [f"LOOP int {name}{text}" for text, name in self._loop_names.items()]
        return "\n\n".join([read_c_file("functions.h"), *loops, *self._entry_points]) + "\n"

    def _for_each_block(self, calls: list[str]) -> list[str]:
        """Give each thread a fixed share of the blocks, so that sums never depend on timing."""
        size, count, threads = self.blocks.size, self.blocks.count, self.blocks.threads
        return [
            f"#pragma omp parallel for num_threads({threads}) reduction(| : bad)",
            f"for (long thread = 0; thread < {threads}; thread++) {{",
            f"    long first = thread * {count} / {threads};",
            f"    long end = (thread + 1) * {count} / {threads};",
            "    for (long block = first; block < end; block++) {",
            f"        long samples = MIN({self.blocks.samples} - block * {size}, {size});",
            *(f"        {call}" for call in calls),
            "    }",
            "}",
        ]

    def _call(self, loop: Loop) -> str:
        axis = loop.first.sample_axis
        assignments = [self._as_stored(assignment) for assignment in loop.assignments]
        lengths: list[int | str] = list(loop.first.shape)
        if axis is not None:
            lengths[axis] = self._block_length(loop)
        if loop.first.is_product and axis != _BATCH:
            return self._product_call(assignments[0], lengths)
        text, views = write_loop(assignments, lengths, self.variables)
        name = self._loop_names.setdefault(text, f"loop_{len(self._loop_names)}")
        arguments = ["0" if axis is None else "samples", *(self._address(x, axis) for x in views)]
        return f"bad |= {name}({', '.join(arguments)});"

    def _block_length(self, loop: Loop) -> int | str:
        blocks = self.blocks
        if loop.is_padded or blocks.samples % blocks.size == 0:
            return blocks.size
        return blocks.samples if blocks.count == 1 else "samples"

    def _product_call(self, product: Assignment, lengths: Sequence[int | str]) -> str:
        """Call the kernel that suits a product, which is transposed first if that suits it more."""
        result, (left, right) = product.target, product.operands
        sizes = [self.blocks.size if isinstance(length, str) else length for length in lengths]
        row, column = _ROW, _COLUMN

        def fills_vectors(axis: int) -> tuple[bool, int]:
            return result.strides[axis] == 1 and sizes[axis] > 1, sizes[axis]

        if fills_vectors(row) > fills_vectors(column):
            row, column, left, right = column, row, right, left
        kernel = "outer_products"
        is_thin = sizes[row] < _FEW_ROWS or sizes[column] < _FEW_COLUMNS
        if is_thin and left.strides[_INNER] == right.strides[_INNER] == 1:
            kernel = "dot_products"
            if sizes[row] > sizes[column]:
                row, column, left, right = column, row, right, left

        arguments = [lengths[row], lengths[column], lengths[_INNER]]
        for view, *axes in (left, row, _INNER), (right, _INNER, column), (result, row, column):
            address = self._address(view, product.sample_axis)
            if sizes[_BATCH] > 1:
                address += f" + batch * {view.strides[_BATCH] * view.dtype.itemsize}"
            arguments += [address, *(view.strides[axis] for axis in axes)]
        call = f"{kernel}({', '.join(map(str, arguments))});"
        if sizes[_BATCH] > 1:
            return f"for (long batch = 0; batch < {sizes[_BATCH]}; batch++) {call}"
        return call

    def _as_stored(self, assignment: Assignment) -> Assignment:
        """Return an assignment with the strides that its buffers really have."""

        def stored(view: View) -> View:
            lookups = tuple(x._replace(indices=stored(x.indices)) for x in view.lookups)
            view = replace(view, lookups=lookups)
            if view.buffer not in self.transposed:
                return view
            assert assignment.sample_axis is not None
            return transposed_view(view, assignment.sample_axis, self.blocks.size)

        operands = tuple(map(stored, assignment.operands))
        return replace(assignment, target=stored(assignment.target), operands=operands)

    def _address(self, view: View, sample_axis: int | None) -> str:
        """Return the C for the address of a view's first element, in this block if it has any."""
        buffer, blocks, itemsize = view.buffer, self.blocks, view.dtype.itemsize
        storage, offset = self.memory.places[buffer]
        per_block = per_thread = 0
        if storage == SCRATCH:
            per_thread = self.memory.scratch_bytes
        elif buffer in self.transposed:
            per_block = blocks.size * (buffer.size // blocks.samples) * itemsize
        elif sample_axis is not None:
            per_block = blocks.size * view.strides[sample_axis] * itemsize
            if buffer in self.per_thread:
                per_thread = buffer.size // blocks.threads * itemsize
        address = f"(void *)memory[{storage}] + {offset + view.offset * itemsize}"
        if per_block:
            address += f" + block * {per_block}"
        if per_thread:
            address += f" + thread * {per_thread}"
        return address
