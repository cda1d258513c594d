"""A use of every operation in the compiler's table, on the tensors of `make_operands`."""

import math
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional as F

SPECIAL = [0.0, 1.0, -1.0, 0.5, 1e-12, -1e-7, 30.0, -30.0, math.nan, math.inf, -math.inf]


def make_operands(seed, dtype, rows):
    """Return tensors of [rows, a, b] and the like, with random sizes, strides and offsets."""
    random = np.random.default_rng(seed)
    a, b, c = random.integers(2, 6), random.integers(3, 20), random.integers(1, 40)

    def scattered(values, kind):
        """Lay the values out with permuted axes, and with gaps."""
        values = torch.as_tensor(values).to(kind)
        order = random.permutation(values.ndim).tolist()
        steps = random.integers(1, 3, values.ndim).tolist()
        room = torch.zeros([values.shape[i] * steps[i] + 1 for i in order], dtype=kind)
        room = room.permute(np.argsort(order).tolist())
        return room[tuple(slice(1, None, step) for step in steps)].copy_(values)

    def finite(*shape):
        return scattered(random.normal(size=shape), dtype).requires_grad_()

    def wild(*shape, share=0.3):
        values = 2 * random.normal(size=shape)
        values = np.where(random.random(shape) < share, random.choice(SPECIAL, shape), values)
        return scattered(values, dtype).requires_grad_()

    def integers(low, high, *shape, kind=torch.int64):
        return scattered(random.integers(low, high, shape), kind)

    small = [torch.int32, torch.int16, torch.int8][seed % 3]
    return SimpleNamespace(
        x=wild(rows, a, b),
        y=wild(rows, a, b),
        z=wild(a, 1),
        rare=wild(rows, a, b, share=0.01),  # so that most reductions of it are finite
        f=finite(rows, a, b),
        g=finite(rows, a, b),
        matrix=finite(rows, b),
        weight=finite(c, b),
        bias=finite(c),
        vector=finite(b),
        stack=finite(rows, b, c),
        double=scattered(random.normal(size=(a, b)), torch.float64),
        i=integers(-9, 9, rows, a, b),
        j=integers(-9, 9, a, b, kind=small),
        byte=integers(0, 256, rows, a, b, kind=torch.uint8),
        m=integers(0, 2, rows, a, b, kind=torch.bool),
        n=integers(0, 2, rows, 1, b, kind=torch.bool),
        index=integers(0, b, rows, a, 2),
        picks=integers(0, rows, rows),
        tokens=integers(0, c, rows, a),
    )


def each(*functions):
    """Apply each function to one tensor of any floats."""
    return {function.__name__: lambda v, f=function: f(v.x) for function in functions}


def pairs(*functions):
    return {f.__name__: lambda v, f=f: [f(v.x, v.y), f(v.x, v.z)] for f in functions}


def changed(tensor, change):
    copy = tensor.detach().clone()
    change(copy)
    return copy


def in_inference_mode(v):
    with torch.inference_mode():
        return [(v.f > 0).float() + 1, v.f.permute(2, 0, 1).reshape(-1) + 1]


def layer_norm(v):
    return [
        F.layer_norm(v.f, v.f.shape[1:]),
        F.layer_norm(v.f, [len(v.vector)], v.vector, -v.vector),
    ]


def losses(loss, **options):
    kinds = ("none", "mean", "sum")
    return lambda v: [loss(v.f, v.g.detach(), reduction=kind, **options) for kind in kinds]


# The gradients of these are checked too.
DIFFERENTIABLE = {
    **each(torch.neg, torch.reciprocal, torch.abs, torch.sqrt, torch.rsqrt, torch.exp, torch.expm1),
    **each(torch.log, torch.log1p, torch.log2, torch.log10, torch.erf, torch.tanh, torch.sigmoid),
    **each(torch.sin, torch.cos, torch.tan, torch.asin, torch.acos, torch.atan, torch.atanh),
    **each(torch.sinh, torch.cosh, F.relu, F.leaky_relu, F.silu, F.softplus),
    **pairs(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum),
    # Of these, torch's own vector and scalar code disagree on NaN or infinity.
    "smooth": lambda v: [f(3 * v.f) for f in (F.gelu, F.mish, F.logsigmoid, F.hardtanh, F.elu)],
    "elu": lambda v: [F.selu(v.f), F.elu(v.f.clone(), 0.5, inplace=True)],
    "softplus with options": lambda v: F.softplus(v.x, beta=2, threshold=3),
    "alpha": lambda v: [torch.add(v.x, v.y, alpha=0.5), torch.rsub(v.x, 2, alpha=3)],
    "addcmul": lambda v: [v.x.addcmul(v.y, v.z, value=2), v.f.addcdiv(v.g, v.f, value=-1)],
    "lerp": lambda v: [v.f.lerp(v.g, 0.3), v.f.lerp(v.g, v.f.sigmoid())],
    "xlogy": lambda v: [torch.xlogy(v.x.detach(), v.y), torch.atan2(v.f, v.g)],
    "pow": lambda v: [v.x**p for p in (0, 1, 2, 3, -1, -2)] + [v.f.abs() ** 1.5, 2**v.f],
    "roots": lambda v: [v.f**0.5, v.f**-0.5, v.f.abs() ** v.g],
    "clamp": lambda v: [
        v.x.clamp(-1, 0.5),
        v.x.clamp(max=1),
        v.x.clamp(v.y.detach(), v.z.detach()),
    ],
    "one bound": lambda v: [v.x.clamp_min(0), v.x.clamp_max(0)],
    "where": lambda v: [torch.where(v.m, v.x, v.z), v.x.masked_fill(v.n, -math.inf)],
    "nan_to_num": lambda v: [v.x.nan_to_num(), v.x.nan_to_num(1, 2, 3)],
    "sum": lambda v: [v.rare.sum(), v.rare.sum(1), v.f.sum((0, -1), True), v.matrix.sum(0)],
    "mean": lambda v: [v.f.mean(), v.rare.mean(-1), v.f.mean(0, keepdim=True)],
    "var": lambda v: [v.f.var(), v.rare.std(-1), v.f.var(1, correction=0, keepdim=True)],
    "norm": lambda v: [v.f.norm(), torch.linalg.vector_norm(v.f, 1, -1)],
    "amax": lambda v: [v.f.amax(1), v.f.amin((0, 2)), v.f.max(), v.f.min(-1).values],
    "softmax": lambda v: [v.rare.softmax(-1), v.rare.log_softmax(-1), v.f.log_softmax(0)],
    "layer_norm": layer_norm,
    "mse_loss": losses(F.mse_loss),
    "huber_loss": losses(F.huber_loss, delta=0.7),
    "smooth_l1_loss": losses(F.smooth_l1_loss, beta=0.7),
    "linear": lambda v: F.linear(v.matrix, v.weight, v.bias).tanh() @ v.weight,
    "bmm": lambda v: [v.f @ v.stack, torch.baddbmm(v.bias, v.f, v.stack)],
    "mv": lambda v: [v.matrix @ v.vector, v.vector @ v.vector],
    "gather": lambda v: v.x.gather(-1, v.index),
    "scatter": lambda v: v.f.scatter_add(2, v.index, v.g[..., :2]),
    "index_select": lambda v: [v.f.index_select(0, v.picks), v.f.index_select(2, v.index[0, 0])],
    "index": lambda v: [v.f[v.picks - 1], v.f[:, :, v.index[0]], v.f[v.picks, :, v.index[:, 0, 0]]],
    "embedding": lambda v: [F.embedding(v.tokens, v.weight), F.embedding(v.tokens, v.weight, 0)],
    "cat": lambda v: [torch.cat([v.x, v.y[:, :0], v.i], 1), torch.stack([v.x, v.y], -1)],
    "slices": lambda v: [v.x[:, 1:, ::2] * 2, v.x[:, -1] * 2, v.x.roll(-2, 2), v.x.roll(1, 0)],
    "pad": lambda v: F.pad(v.x, (1, 2, 0, 1), value=3),
    "gradients left to torch": lambda v: [
        *(F.hardswish(v.f), v.f.diagonal(0, 1, 2) * 2, v.f.prod(1), *torch.var_mean(v.f, 2)),
        *(F.conv1d(v.f, v.g[:2]), F.max_pool2d(v.f, 2), v.f.logsumexp(1)),
    ],
    "mixed types": lambda v: [v.x * v.double, v.x + v.i, v.f.double().float()],
}
OTHERS = {
    **each(torch.sign, torch.floor, torch.ceil, torch.trunc, torch.round, torch.isnan, torch.isinf),
    **each(torch.logical_not, torch.zeros_like, torch.ones_like),
    **pairs(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
    **pairs(torch.logical_and, torch.logical_or, torch.logical_xor),
    "constants": lambda v: [
        *(torch.zeros(3), torch.ones(2, dtype=torch.int64), torch.full([2], -math.inf)),
        *(
            v.x.new_zeros(2),
            v.x.new_ones(2),
            v.i.new_full([2], -(2**63)),
            torch.full_like(v.x, 0.1),
        ),
        *(
            torch.arange(5),
            torch.arange(3, -4, -2),
            torch.arange(0.5, 2, 0.25),
            torch.tensor([1.5]),
        ),
    ],
    "empty": lambda v: [
        *(
            torch.empty(2).fill_(v.f[0, 0, 0]),
            torch.empty_like(v.x).zero_(),
            v.x.new_empty(2).fill_(3),
        ),
        *(torch.empty_strided([2], [2]).fill_(1), v.x.new_empty_strided([2], [1]).fill_(1)),
    ],
    "integers": lambda v: [v.i + v.j, v.j * v.j * 9, v.byte - 200, -v.j, v.i.abs(), v.i / v.j],
    "from integers": lambda v: [v.i.exp(), v.i * 0.5, v.i < 0.5, v.byte / 255, v.j.clamp(min=0.5)],
    "bits": lambda v: [v.i & v.j, v.i | 3, v.i ^ v.j, ~v.i, ~v.m, v.m & v.n, v.m + v.n, v.m ^ True],
    "casts": lambda v: [v.x.bool(), (5 * v.f).long(), v.i.to(torch.uint8), v.m.float()],
    "in place": lambda v: [
        changed(v.x, lambda t: t.mul_(v.double).add_(t).clamp_(max=5)),
        changed(v.x, lambda t: t[:, 0].copy_(t[:, 1])),
        changed(v.i, lambda t: t.copy_(5 * v.f).lt_(2)),
        changed(v.f, lambda t: t.index_add_(0, v.picks, v.g, alpha=2)),
        changed(v.f, lambda t: torch.add(t, v.g, out=t)),
    ],
    "filling": lambda v: [
        changed(v.double, lambda t: t.fill_(1e-60)) * 1e60,
        changed(v.i + 2**40, lambda t: t.masked_fill_(v.m, 0.0)),
    ],
    "half": lambda v: (v.f.half() * 2).float(),
    "F.one_hot": lambda v: F.one_hot(v.index, len(v.vector)),
    "a constant NaN": lambda v: v.f.masked_fill(v.m, float("nan")),
    "foreach": lambda v: changed(v.f, lambda t: torch._foreach_lerp_([t], [v.g], 0.1)),
    "inference mode": in_inference_mode,
    "a long sum": lambda v: torch.full([2_000_000, 2], 0.1).mean(0),
    "one_hot": lambda v: [v.f.scatter(2, v.index, 1.0), v.f.scatter(2, v.index, v.g)],
    "counts": lambda v: [v.m.sum(), v.j.sum(0), v.m.any(), v.m.all(1), v.x.any(-1), v.i.amax(0)],
    "extremes": lambda v: [v.x.amax(-1), *v.x.max(1), *v.i.min(2, True), v.x.argmax(-1)],
    "argmin": lambda v: [v.x.argmin(0), v.i.argmax(), v.vector.argmin()],
    "random": lambda v: [torch.rand_like(v.x), torch.randn(40), torch.randperm(5), torch.rand(3)],
    "more random": lambda v: [torch.randn_like(v.f), F.dropout(v.f), v.f.sigmoid().bernoulli()],
    "left to torch": lambda v: [v.f.cumsum(1).exp(), v.i // 2, *v.f.sort(), v.i**2, v.f.lgamma()],
    "variants left to torch": lambda v: [
        *(v.f.div(0.3, rounding_mode="floor"), v.f.round(decimals=1), v.f.norm(3), v.f.roll(2)),
        *(F.gelu(v.f, approximate="tanh"), F.pad(v.f, (-1, 1)), v.i.nan_to_num()),
        torch.addmm(v.bias, v.matrix, v.weight.T, alpha=2),
    ],
}
