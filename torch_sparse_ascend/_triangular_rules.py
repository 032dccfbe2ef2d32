"""Derivative, vmap and autocast rules of the triangular ops.

With T = op(A) on the left, and g the gradient of the output:

    out = alpha T b       grad b = conj(alpha) T^H g      grad T = conj(alpha) g b^H
    out = alpha T^-1 b    grad b = conj(alpha) T^-H g     grad T = -(T^-H g) out^H

Only the triangle of grad T is computed.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._autocast import follow_region, promote_halves, register_autocast, widened
from ._autograd import MaybeTensors, add_all, bilinear_tangent, register_derivatives
from ._batching import fold_shared_axes, map_over_first_axis
from ._native import library, ops
from ._versions import Op

_trmm, _solve = ops.trmm.default, ops.triangular_solve.default
_triangle_product = ops._triangle_product.default


def _without_diagonal(a: Tensor, upper: bool) -> Tensor:
    return a.triu(1) if upper else a.tril(-1)


def _scaled(tensor: Tensor, factor: complex) -> Tensor:
    return tensor if factor == 1 else -tensor if factor == -1 else tensor * factor


class _TriangularDerivatives:
    """Vectors become matrices with one row or column, so that the formulas know only matrices."""

    def __init__(
        self,
        a: Tensor,
        b: Tensor,
        *,
        upper: bool,
        left: bool = True,
        transpose: bool = False,
        unitriangular: bool = False,
        alpha: complex = 1,
    ) -> None:
        self.upper, self.left, self.transpose, self.unit = upper, left, transpose, unitriangular
        self.alpha = alpha
        self.vector_axis = None if b.dim() > 1 else -1 if left else -2

    def as_matrix(self, tensor: Tensor) -> Tensor:
        return tensor if self.vector_axis is None else tensor.unsqueeze(self.vector_axis)

    def scalable(self, *tensors: Any) -> Sequence[Any]:
        """With an alpha, half types could overflow on the way. Autograd rounds the gradients."""
        return tensors if self.alpha == 1 else [t if t is None else widened(t) for t in tensors]

    def as_given(self, tensor: Tensor) -> Tensor:
        return tensor if self.vector_axis is None else tensor.squeeze(self.vector_axis)

    def apply(
        self, op: Op, a: Tensor, b: Tensor, alpha: complex, transpose: bool, unit: bool
    ) -> Tensor:
        # Each keyword costs about as much as a small kernel.
        is_plain = self.left and not unit and alpha == 1
        others = {} if is_plain else {"left": self.left, "unitriangular": unit, "alpha": alpha}
        out: Tensor = op(a, b, upper=self.upper, transpose=transpose, **others)
        return out

    def apply_adjoint(self, op: Op, a: Tensor, b: Tensor, alpha: complex) -> Tensor:
        return self.apply(op, a.conj(), b, alpha, not self.transpose, self.unit)

    def apply_tangent(self, da: Tensor, b: Tensor, alpha: complex) -> Tensor:
        da = _without_diagonal(da, self.upper) if self.unit else da
        return self.apply(_trmm, da, b, alpha, self.transpose, unit=False)

    def triangle(self, a: Tensor, grad: Tensor, operand: Tensor, factor: complex) -> Tensor:
        """The gradient of `a` in op(a) @ operand, or operand @ op(a), times the factor."""
        u, v = grad, operand.conj()
        u, v = (u, v) if self.left else (v.mT, u.mT)
        u, v = (v, u) if self.transpose else (u, v)
        u, v = fold_shared_axes(a.shape[:-2], u, v)
        out: Tensor = _triangle_product(_scaled(u, factor), v, upper=self.upper, strict=self.unit)
        return out


class _ProductDerivatives(_TriangularDerivatives):
    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        a, b, grad = self.scalable(*saved, self.as_matrix(grad))
        alpha = self.alpha.conjugate()
        return (
            self.triangle(a, grad, self.as_matrix(b), alpha) if needed[0] else None,
            self.as_given(self.apply_adjoint(_trmm, a, grad, alpha)) if needed[1] else None,
        )

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        (a, b), (da, db) = saved, tangents
        terms = [] if da is None else [self.apply_tangent(da, b, self.alpha)]
        if db is not None:
            terms.append(self.apply(_trmm, a, db, self.alpha, self.transpose, self.unit))
        return add_all(terms)


class _SolveDerivatives(_TriangularDerivatives):
    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args[0], output

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        a, x, grad = self.scalable(*saved, grad)
        adjoint = self.apply_adjoint(_solve, a, self.as_matrix(grad), 1)
        return (
            self.triangle(a, adjoint, self.as_matrix(x), -1) if needed[0] else None,
            self.as_given(_scaled(adjoint, self.alpha.conjugate())) if needed[1] else None,
        )

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        a, x, da, db = self.scalable(*saved, *tangents)
        terms = [] if da is None else [self.apply_tangent(da, self.as_matrix(x), -1)]
        terms += [] if db is None else [self.as_matrix(_scaled(db, self.alpha))]
        tangent = self.apply(_solve, a, add_all(terms), 1, self.transpose, self.unit)
        return self.as_given(tangent).to(saved[1].dtype)


class _TriangleProductDerivatives:
    """The op is bilinear in u and v."""

    def __init__(self, u: Tensor, v: Tensor, *, upper: bool, strict: bool) -> None:
        self.upper, self.strict = upper, strict

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        u, v = saved
        grad = _without_diagonal(grad, self.upper) if self.strict else grad
        return (
            _trmm(grad, v.conj(), upper=self.upper) if needed[0] else None,
            _trmm(grad, u.conj(), upper=self.upper, transpose=True) if needed[1] else None,
        )

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        op = partial(_triangle_product, upper=self.upper, strict=self.strict)
        return bilinear_tangent(op, saved, tangents)


def _map_matrices(
    op: Op, _: Any, axes: Sequence[Any], a: Tensor, b: Tensor, **kwargs: Any
) -> tuple[Tensor, int]:
    is_vector = b.dim() - (axes[1] is not None) == 1
    vector_axis, b_axis = -1 if kwargs.get("left", True) else -2, axes[1]
    if is_vector and b_axis is not None:
        b, b_axis = b.movedim(b_axis, 0), 0
    b = b.unsqueeze(vector_axis) if is_vector else b
    out = op(*map_over_first_axis((a, axes[0], 2), (b, b_axis, 2)), **kwargs)
    return out.squeeze(vector_axis) if is_vector else out, 0


register_derivatives(_trmm, _ProductDerivatives)
register_derivatives(_solve, _SolveDerivatives)
register_derivatives(_triangle_product, _TriangleProductDerivatives)
for _op in (_trmm, _solve, _triangle_product):
    torch.library.register_vmap(_op, partial(_map_matrices, _op), lib=library)
register_autocast(_trmm, follow_region)
register_autocast(_solve, promote_halves)
