"""A case for each op, and for each path on which it has a kernel of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import torch_sparse_ascend as tsa

from .._core.native import ops
from . import stock


class Case(NamedTuple):
    name: str
    ours: Callable[..., Tensor]
    stock: Callable[..., Tensor]
    inputs: list[Tensor]


class Draw:
    """Gives the same numbers, rounded to `dtype`, on any device and in a wider type."""

    def __init__(self, device: torch.device, dtype: torch.dtype, is_wide: bool = False) -> None:
        self.device, self.dtype = device, dtype
        self.held_as = torch.promote_types(dtype, torch.float64) if is_wide else dtype
        self.generator = torch.Generator().manual_seed(0)

    def __call__(self, *shape: int, scale: Tensor | float = 1, shift: Tensor | float = 0) -> Tensor:
        wide = torch.promote_types(self.dtype, torch.float32)
        numbers = (2 * torch.rand(shape, dtype=wide, generator=self.generator) - 1) * scale + shift
        return numbers.to(self.dtype).to(self.device, self.held_as)

    def system(self, k: int, m: int, batch: int) -> list[Tensor]:
        """Dominant bands, and a right-hand side."""
        return [self(m, batch, shift=(j == k) * (4 * k + 2)) for j in range(2 * k + 2)]

    def triangles(self, batch: int, m: int, n: int) -> list[Tensor]:
        return [self(batch, m, m, scale=m**-0.5 / 2, shift=2 * torch.eye(m)), self(batch, m, n)]


def _banded(draw: Draw) -> Iterator[Case]:
    def solve(*system: Tensor, periodic: bool = False) -> Tensor:
        return tsa.solve_banded(system[:-1], system[-1], dim=0, periodic=periodic)

    def in_place(*system: Tensor) -> Tensor:
        ops.gpsv_interleaved_batch_(*system[:-1], x := system[-1].clone())
        return x

    def along_rows(*system: Tensor) -> Tensor:
        return tsa.solve_banded([band.T for band in system[:-1]], system[-1].T.contiguous()).T

    def with_penalty(function: Callable[..., Tensor], *system: Tensor) -> Tensor:
        """A column out of scale sets off refinement."""
        rows = torch.arange(len(system[0]), device=draw.device)[:, None]
        scales = [torch.where(rows + j == 5, 512, 1) for j in range(-2, 3)]
        return function(*(a * s for a, s in zip(system, scales, strict=False)), system[-1])

    five, solved = draw.system(2, 61, 1030), stock.solve_banded
    yield Case("gpsv_interleaved_batch", ops.gpsv_interleaved_batch, solved, five)
    yield Case("gpsv_interleaved_batch_", in_place, solved, five)
    yield Case(
        "gtsv_interleaved_batch", ops.gtsv_interleaved_batch, solved, draw.system(1, 61, 1030)
    )
    yield Case("solve_banded, last axis", along_rows, solved, five)
    yield Case("solve_banded, 11 bands", solve, solved, draw.system(5, 23, 130))
    yield Case("solve_banded, shared", solve, solved, [*draw.system(2, 61, 1)[:-1], five[-1]])
    yield Case("solve_banded, long", solve, solved, draw.system(1, 4111, 2))
    scaled = [partial(with_penalty, function) for function in (solve, solved)]
    yield Case("solve_banded, refined", scaled[0], scaled[1], draw.system(2, 23, 130))
    periodic = partial(solve, periodic=True)
    yield Case("solve_banded, periodic", periodic, stock.solve_periodic, draw.system(1, 23, 130))
    yield Case(
        "factor.solve", lambda *s: tsa.factor_banded(s[:-1], dim=0).solve(s[-1]), solved, five
    )
    yield Case(
        "factor.slogdet",
        lambda *bands: tsa.factor_banded(bands, dim=0).slogdet()[1],
        stock.log_determinant,
        five[:-1],
    )
    yield Case(
        "banded_matvec",
        lambda *s: tsa.banded_matvec(s[:-1], s[-1], dim=0),
        stock.banded_matvec,
        five,
    )
    if not draw.dtype.is_complex:
        yield Case(
            "whittaker",
            lambda y, weights: tsa.whittaker(y, 3.0, weights, dim=0),
            partial(stock.whittaker, lam=3.0),
            [draw(61, 130), draw(61, 130, shift=2)],
        )


def _sparse(draw: Draw) -> Iterator[Case]:
    # Mostly short rows, and a few long ones.
    m, entries = 700, 9000
    places = (
        torch.rand(2, entries, generator=draw.generator) ** torch.tensor([[3], [1]]) * m
    ).long()
    places = torch.cat([places, torch.arange(m).expand(2, m)], 1).unique(dim=1)
    lengths = places[0].bincount()
    values = draw(places.shape[1], scale=1 / lengths[places[0]], shift=3 * (places[0] == places[1]))
    crow = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).to(draw.device)
    row, col = places.to(draw.device)
    A = tsa.SparseMatrix.from_csr(crow, col, values, (m, m))
    product, dense = partial(stock.spmm, row, col, m), partial(stock.to_dense, row, col, m)

    def op(values: Tensor, x: Tensor, transpose: bool = False) -> Tensor:
        function = ops.spmv if x.dim() == 1 else ops.spmm
        out: Tensor = function(crow, col, values, (m, m), x, transpose=transpose)
        return out

    vector, narrow, wide = ([values, draw(m, *width)] for width in ((), (3,), (70,)))
    yield Case("spmv", op, product, vector)
    yield Case(
        "spmv, transposed", partial(op, transpose=True), partial(stock.spmm, col, row, m), vector
    )
    yield Case("spmm, 3 columns", op, product, narrow)
    yield Case("spmm, 70 columns", op, product, wide)
    yield Case("A @ x", lambda v, x: A.with_values(v) @ x, product, vector)
    yield Case("A.packed() @ x", A.packed().__matmul__, partial(product, values), vector[1:])
    yield Case(
        "sddmm", partial(tsa.sddmm, A), partial(stock.sddmm, row, col), [wide[1], draw(70, m)]
    )
    for name, (_, b) in (("vector", vector), ("70 columns", wide)):
        yield Case(
            f"SolvePlan, {name}",
            tsa.SolvePlan(A, upper=False),
            lambda v, b: stock.triangular_solve(dense(v), b),
            [values, b.view(m, -1)],
        )
    both, total, square = [values, draw(len(values))], tsa.SumPlan(A, A.T), tsa.ProductPlan(A, A.T)
    yield Case("SumPlan", lambda *v: total(*v).to_dense(), lambda a, b: dense(a) + dense(b).T, both)
    yield Case(
        "ProductPlan", lambda *v: square(*v).to_dense(), lambda a, b: dense(a) @ dense(b).T, both
    )


def _triangular(draw: Draw) -> Iterator[Case]:
    for size, shape in (("small", (130, 13, 5)), ("large", (2, 200, 70))):
        inputs = draw.triangles(*shape)
        for ours, theirs in (
            (tsa.trmm, stock.trmm),
            (tsa.triangular_solve, stock.triangular_solve),
        ):
            yield Case(f"{ours.__name__}, {size}", partial(ours, upper=False), theirs, inputs)


FAMILIES = {"banded": _banded, "sparse": _sparse, "triangular": _triangular}
