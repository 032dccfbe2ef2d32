"""The triangular ops and their rules.

With T = op(A) on the left, and g the gradient of the output:

    out = alpha T b       grad b = conj(alpha) T^H g      grad T = conj(alpha) g b^H
    out = alpha T^-1 b    grad b = conj(alpha) T^-H g     grad T = -(T^-H g) out^H

Only the triangle of grad T is computed.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from .._core.autograd import Derivatives, Gradients, add_all, bilinear_tangent, conj
from .._core.axes import COLUMNS, MATRICES, Axes, right_hand_side
from .._core.batching import fold_shared_axes, map_over_first_axis
from .._core.declaration import declare
from .._core.dtypes import follow_region, promote_halves, widened
from .._core.native import ops
from .._core.torch_private import Op

trmm_op, solve_op = ops.trmm.default, ops.triangular_solve.default
_triangle_product = ops._triangle_product.default


def triangular_axes(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    axes = right_hand_side(given["b"], given.get("left", True))
    return {"b": axes, "a": MATRICES}, axes


def _without_diagonal(a: Tensor, upper: bool) -> Tensor:
    return a.triu(1) if upper else a.tril(-1)


def _scaled(tensor: Tensor, factor: complex) -> Tensor:
    return tensor if factor == 1 else -tensor if factor == -1 else tensor * factor


class _Product(Derivatives):
    """Vectors become matrices with one row or column, so that the formulas know only matrices."""

    def __init__(
        self,
        output: Tensor,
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
        self.alpha, self.vector_axis = alpha, None if b.dim() > 1 else -1 if left else -2
        self.saved = a, output if isinstance(self, _Solve) else b

    def backward(self, grad: Tensor, needed: Any, a: Tensor, b: Tensor) -> Gradients:
        (a, b, grad), alpha = self.scalable(a, b, self.as_matrix(grad)), self.alpha.conjugate()
        return {
            "a": self.triangle(a, grad, self.as_matrix(b), alpha) if needed.a else None,
            "b": self.as_given(self.apply_adjoint(trmm_op, a, grad, alpha)) if needed.b else None,
        }

    def jvp(self, tangents: Any, a: Tensor, b: Tensor) -> Tensor:
        terms = [] if tangents.a is None else [self.apply_tangent(tangents.a, b, self.alpha)]
        if tangents.b is not None:
            terms.append(self.apply(trmm_op, a, tangents.b, self.alpha, self.transpose, self.unit))
        return add_all(terms)

    def as_matrix(self, tensor: Tensor) -> Tensor:
        return tensor if self.vector_axis is None else tensor.unsqueeze(self.vector_axis)

    def as_given(self, tensor: Tensor) -> Tensor:
        return tensor if self.vector_axis is None else tensor.squeeze(self.vector_axis)

    def scalable(self, *tensors: Any) -> Sequence[Any]:
        """A half type could overflow before alpha scales it back. Autograd rounds the gradients."""
        return tensors if self.alpha == 1 else [t if t is None else widened(t) for t in tensors]

    def apply(
        self, op: Op, a: Tensor, b: Tensor, alpha: complex, transpose: bool, unit: bool
    ) -> Tensor:
        # Passing a keyword to an op takes as long as a small kernel, so the defaults are left out.
        is_plain = self.left and not unit and alpha == 1
        others = {} if is_plain else {"left": self.left, "unitriangular": unit, "alpha": alpha}
        return op(a, b, upper=self.upper, transpose=transpose, **others)

    def apply_adjoint(self, op: Op, a: Tensor, b: Tensor, alpha: complex) -> Tensor:
        return self.apply(op, conj(a), b, alpha, not self.transpose, self.unit)

    def apply_tangent(self, da: Tensor, b: Tensor, alpha: complex) -> Tensor:
        da = _without_diagonal(da, self.upper) if self.unit else da
        return self.apply(trmm_op, da, b, alpha, self.transpose, unit=False)

    def triangle(self, a: Tensor, grad: Tensor, operand: Tensor, factor: complex) -> Tensor:
        """The gradient of `a` in op(a) @ operand, or operand @ op(a), times the factor."""
        u, v = grad, conj(operand)
        u, v = (u, v) if self.left else (v.mT, u.mT)
        u, v = (v, u) if self.transpose else (u, v)
        u, v = fold_shared_axes(a.shape[:-2], u, v)
        return _triangle_product(_scaled(u, factor), v, upper=self.upper, strict=self.unit)


class _Solve(_Product):
    def backward(self, grad: Tensor, needed: Any, a: Tensor, x: Tensor) -> Gradients:
        a, x, grad = self.scalable(a, x, grad)
        adjoint = self.apply_adjoint(solve_op, a, self.as_matrix(grad), 1)
        return {
            "a": self.triangle(a, adjoint, self.as_matrix(x), -1) if needed.a else None,
            "b": self.as_given(_scaled(adjoint, self.alpha.conjugate())) if needed.b else None,
        }

    def jvp(self, tangents: Any, a: Tensor, x: Tensor) -> Tensor:
        dtype, (a, x, da, db) = x.dtype, self.scalable(a, x, tangents.a, tangents.b)
        terms = [] if da is None else [self.apply_tangent(da, self.as_matrix(x), -1)]
        terms += [] if db is None else [self.as_matrix(_scaled(db, self.alpha))]
        tangent = self.apply(solve_op, a, add_all(terms), 1, self.transpose, self.unit)
        return self.as_given(tangent).to(dtype)


class _TriangleProduct(Derivatives):
    """One triangle of u v^T."""

    def __init__(self, _: Tensor, u: Tensor, v: Tensor, *, upper: bool, strict: bool) -> None:
        self.upper, self.strict, self.saved = upper, strict, (u, v)

    def backward(self, grad: Tensor, needed: Any, u: Tensor, v: Tensor) -> Gradients:
        grad = _without_diagonal(grad, self.upper) if self.strict else grad
        return {
            "u": trmm_op(grad, conj(v), upper=self.upper) if needed.u else None,
            "v": trmm_op(grad, conj(u), upper=self.upper, transpose=True) if needed.v else None,
        }

    def jvp(self, tangents: Any, u: Tensor, v: Tensor) -> Tensor:
        op = partial(_triangle_product, upper=self.upper, strict=self.strict)
        return bilinear_tangent(op, u, v, tangents.u, tangents.v)


_map = map_over_first_axis(a=2, b=2, vector="b")
declare(trmm_op, derivatives=_Product, vmap=_map, autocast=follow_region, axes=triangular_axes)
declare(solve_op, derivatives=_Solve, vmap=_map, autocast=promote_halves, axes=triangular_axes)
declare(
    _triangle_product,
    derivatives=_TriangleProduct,
    vmap=map_over_first_axis(u=2, v=2),
    autocast=None,
    axes=lambda _: ({"u": COLUMNS, "v": COLUMNS}, MATRICES),
)
