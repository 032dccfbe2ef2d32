"""The products of a sparse matrix and a dense one, and their rules.

For out = alpha A x + beta y: grad x = conj(alpha) A^H g, and grad values = conj(alpha) g x^H at the
pattern. For out = a b at the pattern, with G the matrix of g: grad a = G b^H, and grad b = a^H G.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import Derivatives, Gradients, add_all, bilinear_tangent, conj, conjugated
from .._core.axes import COLUMNS, ROWS, VECTORS, Axes
from .._core.batching import fold_shared_axes, map_over_first_axis
from .._core.declaration import declare, declare_without_rules
from .._core.dtypes import HALF_TYPES, cast, follow_region, rounded
from .._core.native import ops
from .._core.torch_private import Op
from .entry_ops import to_entry_order
from .pattern import decoded

csr_ops = {"spmv": ops.spmv.default, "spmm": ops.spmm.default}
matrix_product_op, sddmm_op = ops._matrix_product.default, ops.sddmm.default


def value_gradient(
    crow: Tensor, col: Tensor, values: Tensor, left: Tensor, right: Tensor, are_vectors: bool
) -> Tensor:
    """left right^T at the pattern, summed over the batch axes that `values` shares."""
    if left.dim() == right.dim() == 1:
        return sddmm_op(crow, col, left.unsqueeze(1), right.unsqueeze(0))
    left, right = (t.unsqueeze(-1) if are_vectors else t for t in (left, right))
    left, right = fold_shared_axes(values.shape[:-1], left, right)
    return sddmm_op(crow, col, left, right.mT)


class _Product(Derivatives):
    """A subclass has the pattern. Its `values` are the call's own unless `are_other`."""

    alpha: complex
    beta: complex
    shape: torch.Size
    dtype: torch.dtype
    times: Any  # (values, x, *indices, are_other, **options)
    adjoint_times: Any  # (values, grad, *indices, are_other)
    outer_product: Any  # (values, grad, x, *indices)

    def backward(self, grad: Tensor, needed: Any, values: Any, x: Any, *indices: Any) -> Gradients:
        grads: Gradients = {}
        # A half type could overflow before alpha scales it back. Autograd rounds the gradients.
        is_widened = values.dtype in HALF_TYPES and (grad.dtype != values.dtype or self.alpha != 1)
        if is_widened:
            values, x, grad = values.float(), x.float(), grad.float()
        if needed.y:
            grads["y"] = torch.zeros_like(grad) if self.beta == 0 else grad * self.beta.conjugate()
        if self.alpha != 1:
            grad = grad * self.alpha.conjugate()
        if needed.values:
            grads["values"] = self.outer_product(values, grad, conj(x), *indices)
        if needed.x:
            grads["x"] = self.adjoint_times(values, grad, *indices, are_other=is_widened)
        return grads

    def jvp(self, tangents: Any, values: Tensor, x: Tensor, *indices: Tensor) -> Tensor:
        wide, dy = torch.promote_types(self.dtype, torch.float32), tangents.y
        terms = [
            self.times(a, b, *indices, are_other=a is not values, alpha=self.alpha, out_dtype=wide)
            for a, b in ((tangents.values, x), (values, tangents.x))
            if a is not None and b is not None
        ]
        if dy is not None:
            terms.append(torch.zeros_like(dy) if self.beta == 0 else dy.to(wide) * self.beta)
        return add_all(terms).to(self.dtype).expand(self.shape).contiguous()


class _Spmm(_Product):
    function = "spmm"

    def __init__(
        self,
        out: Tensor,
        crow: Any,
        col: Any,
        values: Any,
        size: Any,
        x: Any,
        *_: Any,
        **given: Any,
    ) -> None:
        self.alpha, self.beta = given.get("alpha", 1), given.get("beta", 1)
        self.transpose, self.size = given.get("transpose", False), size
        self.shape, self.dtype, self.saved = out.shape, out.dtype, (values, x, crow, col)

    def times(self, values: Any, x: Any, crow: Any, col: Any, are_other: bool, **rest: Any) -> Any:
        op = csr_ops[self.function]
        return op(crow, col, values, self.size, x, transpose=self.transpose, **rest)

    def adjoint_times(self, values: Any, grad: Any, crow: Any, col: Any, are_other: bool) -> Any:
        op = csr_ops[self.function]
        return op(crow, col, conjugated(values), self.size, grad, transpose=not self.transpose)

    def outer_product(self, values: Tensor, grad: Any, x: Any, crow: Any, col: Any) -> Tensor:
        left, right = (x, grad) if self.transpose else (grad, x)
        return value_gradient(crow, col, values, left, right, self.function == "spmv")


class _Spmv(_Spmm):
    function = "spmv"


class _MatrixProduct(_Product):
    """Nothing ever writes to the pattern of a SparseMatrix, so autograd need not watch it."""

    def __init__(
        self,
        out: Tensor,
        values: Tensor,
        x: Tensor,
        pattern: Any,
        y: Any = None,
        function: str = "matmul",
        alpha: complex = 1,
        beta: complex = 1,
        out_dtype: Any = None,
    ) -> None:
        self.function = _function_of(function, x.dim())
        self.alpha, self.beta, self.pattern = alpha, beta, decoded(pattern)
        self.shape, self.dtype, self.saved = out.shape, out.dtype, (values, x)

    def times(self, values: Tensor, x: Tensor, are_other: bool, **rest: Any) -> Tensor:
        pattern = self.pattern.unpacked() if are_other else self.pattern
        return matrix_product_op(values, x, pattern.encoded(), None, self.function, **rest)

    def adjoint_times(self, values: Tensor, grad: Tensor, are_other: bool) -> Tensor:
        # Conjugating the other operand and the result lets packed values serve.
        rows, columns = self.pattern.unpacked() if are_other else self.pattern
        product = matrix_product_op(values, conj(grad), [*columns, *rows], None, self.function)
        return conjugated(product)

    def outer_product(self, values: Tensor, grad: Tensor, x: Tensor) -> Tensor:
        (rows, columns), are_vectors = self.pattern, self.function == "spmv"
        if rows.order is not None and columns.order is None:
            # By columns, the entries come out in the order of the values.
            return value_gradient(columns.crow, columns.col, values, x, grad, are_vectors)
        gradient = value_gradient(rows.crow, rows.col, values, grad, x, are_vectors)
        return to_entry_order(gradient, rows.order)


class _Sddmm(Derivatives):
    def __init__(self, _: Tensor, crow: Tensor, col: Tensor, a: Tensor, b: Tensor) -> None:
        self.saved = crow, col, a, b

    def backward(self, grad: Any, needed: Any, crow: Any, col: Any, a: Any, b: Any) -> Gradients:
        times = partial(csr_ops["spmm"], crow, col, grad, (a.shape[-2], b.shape[-1]))
        return {
            "a": times(b.mH) if needed.a else None,
            "b": times(conj(a), transpose=True).mT if needed.b else None,
        }

    def jvp(self, tangents: Any, crow: Tensor, col: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return bilinear_tangent(partial(sddmm_op, crow, col), a, b, tangents.a, tangents.b)


def _function_of(function: str, x_ndim: int) -> str:
    return function if function != "matmul" else "spmv" if x_ndim == 1 else "spmm"


def product_axes(function: str, given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    function = _function_of(given.get("function", function), given["x"].dim())
    axes = VECTORS if function == "spmv" else COLUMNS
    return {"x": axes, "y": axes, "values": VECTORS}, axes


def sddmm_axes(_: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    return {"a": COLUMNS, "b": ROWS}, VECTORS


def _map_product(function: str, op: Op, given: dict[str, Any], mapped: dict[str, Any]) -> Any:
    x_ndim = given["x"].dim() - (mapped["x"] is not None)
    own = 1 if _function_of(given.get("function", function), x_ndim) == "spmv" else 2
    if op is matrix_product_op:
        given["function"] = "spmv" if own == 1 else "spmm"
    return map_over_first_axis(values=1, x=own, y=own)(op, given, mapped)


def _cast_product(op: Op, region: torch.dtype, given: dict[str, Any]) -> Tensor:
    values, y = cast(given["values"], region), given.get("y")
    if "pattern" in given and values is not given["values"]:
        given["pattern"] = decoded(given["pattern"]).unpacked().encoded()
    dtype = given.get("out_dtype") or values.dtype
    # A y of another dtype is added in float32, so that the sum is rounded only once.
    if y is not None and y.dtype != dtype and dtype in (region, torch.float32):
        given |= {"y": cast(y, torch.float32), "out_dtype": torch.float32}
    return rounded(op(**given | {"values": values, "x": cast(given["x"], region)}), dtype)


for _function, _op, _formulas in (
    ("spmv", csr_ops["spmv"], _Spmv),
    ("spmm", csr_ops["spmm"], _Spmm),
    ("matmul", matrix_product_op, _MatrixProduct),
):
    declare(
        _op,
        derivatives=_formulas,
        vmap=partial(_map_product, _function),
        autocast=_cast_product,
        axes=partial(product_axes, _function),
        title=_function.replace("matmul", "SparseMatrix product"),
    )
_map_sddmm = map_over_first_axis(a=2, b=2)
declare(sddmm_op, derivatives=_Sddmm, vmap=_map_sddmm, autocast=follow_region, axes=sddmm_axes)
declare_without_rules(
    ops._transpose_pattern.default, ops._has_sorted_rows.default, ops._pack.default
)
