"""The banded solves and products, and their rules. Operands are [m, *batch].

y = A x    dy = A dx + dA x           grad x = A^H g     grad A = g x^H
A x = b    dx = A^-1 (db - dA x)      grad b = A^-H g    grad A = -(grad b) x^H
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import (
    Derivatives,
    Gradients,
    MaybeTensors,
    add_all,
    bilinear_tangent,
    conj,
    conjugated,
)
from .._core.axes import Axes, Label
from .._core.declaration import declare, declare_without_rules
from .._core.dtypes import follow_region, promote_halves
from .._core.native import ops
from .layout import batch_after, map_over_last_axis, systems

gpsv_op, gtsv_op = ops.gpsv_interleaved_batch.default, ops.gtsv_interleaved_batch.default
solve_op, matvec_op = ops._banded_solve.default, ops._banded_matvec.default
factor_op, _band_gradients = ops._banded_factor.default, ops._band_gradients.default

SOLVE_AXES, MATVEC_AXES = systems("factor", "b", "bands"), systems("x", "bands")
FACTOR_AXES = systems("bands", is_batch_last=True)


def _negated_outer_product(
    u: Tensor, v: Tensor, bands: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None]:
    """The bands of -u v^T. Each is summed over the axes along which its own band is shared."""
    groups: dict[tuple[int, ...], list[int]] = {}
    full = u.shape
    for index in itertools.compress(range(len(bands)), needed):
        shape = bands[index].shape
        shared = () if shape == full else tuple(a for a, n in enumerate(full) if shape[a] != n)
        groups.setdefault(shared, []).append(index)

    grads: list[Tensor | None] = [None] * len(bands)
    for axes, indices in groups.items():
        offsets = [index - len(bands) // 2 for index in indices]
        for index, grad in zip(indices, _band_gradients(u, v, offsets, axes).unbind(), strict=True):
            grads[index] = grad
    return grads


def _multiply(bands: dict[int, Tensor | None], x: Tensor, transpose: bool) -> Tensor:
    """The product with a matrix given by offset, whose other bands are zero."""
    k = max(1, *map(abs, bands))
    zero = x.new_zeros(()).expand(x.shape[0], *(1,) * (x.dim() - 1))
    every = (bands.get(offset) for offset in range(-k, k + 1))
    return matvec_op([zero if band is None else band for band in every], x, transpose=transpose)


def _tangent_product(tangents: MaybeTensors, x: Tensor, transpose: bool) -> Tensor | None:
    if all(tangent is None for tangent in tangents):
        return None
    return _multiply(dict(enumerate(tangents, -(len(tangents) // 2))), x, transpose)


class _Solve(Derivatives):
    def __init__(
        self, x: Tensor, bands: Any, b: Tensor, factor: Any = None, *, transpose: bool = False
    ) -> None:
        self.transpose, self.saved = transpose, (x, factor, *bands)

    def solve(self, bands: Sequence[Tensor], b: Tensor, factor: Any, transpose: bool) -> Tensor:
        return solve_op(bands, b, factor, transpose=transpose)

    def of_bands(self, arguments: Any) -> Any:
        return arguments.bands

    def by_name(self, of_bands: MaybeTensors, of_b: Tensor) -> Gradients:
        return {"bands": of_bands, "b": of_b}

    def backward(self, grad: Tensor, needed: Any, x: Tensor, factor: Any, *bands: Any) -> Gradients:
        # Conjugating the right-hand side and the solution is cheaper than conjugating the bands.
        grad_b, x = conjugated(self.solve(bands, conj(grad), factor, not self.transpose)), conj(x)
        u, v = (x, grad_b) if self.transpose else (grad_b, x)
        of_bands = _negated_outer_product(u, v, bands, self.of_bands(needed))
        return self.by_name(of_bands, grad_b)

    def jvp(self, tangents: Any, x: Tensor, factor: Any, *bands: Tensor) -> Tensor:
        change = _tangent_product(self.of_bands(tangents), x, self.transpose)
        rhs = add_all([None if change is None else -change, tangents.b])
        return self.solve(bands, rhs, factor, self.transpose)


class _Pentadiagonal(_Solve):
    """The public ops take each band as an argument of its own."""

    op, names = gpsv_op, ("ds", "dl", "d", "du", "dw")

    def __init__(self, x: Tensor, *args: Any, transpose: bool = False) -> None:
        self.transpose, self.saved = transpose, (x, None, *self.of_bands(args))

    def solve(self, bands: Sequence[Tensor], b: Tensor, factor: Any, transpose: bool) -> Tensor:
        return self.op(*bands, b, transpose=transpose)

    def of_bands(self, arguments: Any) -> Any:
        return [*arguments][: len(self.names)]

    def by_name(self, of_bands: MaybeTensors, of_b: Tensor) -> Gradients:
        return dict(zip(self.names, of_bands, strict=True), b=of_b)


class _Tridiagonal(_Pentadiagonal):
    op, names = gtsv_op, _Pentadiagonal.names[1:-1]  # type: ignore[assignment]


class _Product(Derivatives):
    def __init__(self, output: Tensor, bands: Any, x: Tensor, *, transpose: bool = False) -> None:
        self.transpose, self.shape, self.saved = transpose, output.shape, (x, *bands)

    def backward(self, grad: Tensor, needed: Any, x: Tensor, *bands: Tensor) -> Gradients:
        grads: Gradients = {}
        if any(needed.bands):
            minus_x = conj(-x).expand(grad.shape)
            u, v = (minus_x, grad) if self.transpose else (grad, minus_x)
            grads["bands"] = _negated_outer_product(u, v, bands, needed.bands)
        if needed.x:
            grads["x"] = matvec_op([conj(b) for b in bands], grad, transpose=not self.transpose)
        return grads

    def jvp(self, tangents: Any, x: Tensor, *bands: Tensor) -> Tensor:
        terms = [_tangent_product(tangents.bands, x, self.transpose)]
        if tangents.x is not None:
            terms.append(matvec_op(bands, tangents.x, transpose=self.transpose))
        return add_all(terms).expand(self.shape).contiguous()


class _BandGradients(Derivatives):
    """The bands of -u v^T at some offsets."""

    def __init__(self, _: Tensor, u: Tensor, v: Tensor, offsets: Any, summed_axes: Any) -> None:
        self.offsets, self.summed_axes, self.saved = offsets, summed_axes, (u, v)

    def backward(self, grad: Tensor, needed: Any, u: Tensor, v: Tensor) -> Gradients:
        shape = torch.broadcast_shapes(u.shape, v.shape)
        u, v = u.expand(shape), v.expand(shape)
        bands: dict[int, Tensor | None] = dict(zip(self.offsets, grad.unbind(), strict=True))
        return {
            "u": -_multiply(bands, conj(v), transpose=False) if needed.u else None,
            "v": -_multiply(bands, conj(u), transpose=True) if needed.v else None,
        }

    def jvp(self, tangents: Any, u: Tensor, v: Tensor) -> Tensor:
        op = partial(_band_gradients, offsets=self.offsets, summed_axes=self.summed_axes)
        return bilinear_tangent(op, u, v, tangents.u, tangents.v)


def _band_gradient_axes(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    def result(ndim: int) -> tuple[Label, ...]:
        labels = enumerate(batch_after(2)(ndim), -1)
        return tuple(None if axis in given["summed_axes"] else label for axis, label in labels)

    return {"u": batch_after(1), "v": batch_after(1)}, result


declare_banded = partial(declare, vmap=map_over_last_axis)
for _type in _Pentadiagonal, _Tridiagonal:
    _axes = systems("b", *_type.names)
    declare_banded(_type.op, derivatives=_type, autocast=promote_halves, axes=_axes)
declare_banded(solve_op, derivatives=_Solve, autocast=promote_halves, axes=SOLVE_AXES)
declare_banded(matvec_op, derivatives=_Product, autocast=follow_region, axes=MATVEC_AXES)
declare_banded(_band_gradients, derivatives=_BandGradients, autocast=None, axes=_band_gradient_axes)
# The ops that take a factor also take its bands, and their derivatives go to those.
declare_banded(factor_op, derivatives=None, autocast=None, axes=FACTOR_AXES)
declare_without_rules(ops.gpsv_interleaved_batch_.default)
