"""The sparse products as functions of a SparseMatrix or a torch CSR tensor."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import (
    Scalar,
    check_tensor,
    checked_flag,
    checked_scalar,
    is_number,
    op_can_take,
)
from .._core.axes import needs_split, on_shards
from .._core.dtypes import HALF_TYPES, floating_like, is_autocast, product_dtype, rounded, widened
from .entry_ops import to_entry_order
from .matrix import SparseMatrix
from .product_ops import csr_ops, matrix_product_op, product_axes, sddmm_axes, sddmm_op
from .sources import check_matrix


def spmv(
    A: SparseMatrix | Tensor,
    x: Tensor,
    y: Tensor | None = None,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
    transpose: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Multiplies vectors by a sparse matrix: `alpha * op(A) @ x + beta * y`.

    Args:
        A: A `SparseMatrix`, or a torch CSR tensor. op(A) is `m` by `k`.
        x: `[*, k]`. Batch axes broadcast with those of `y` and of the values of `A`.
        y: `[*, m]`, in the dtype of the result. It is ignored if `beta` is the number 0.
        alpha: A number or a 0-d tensor.
        beta: A number or a 0-d tensor.
        transpose: Whether op(A) is the transpose of A. It never conjugates.
        out_dtype: Half types may ask for `torch.float32`.

    Returns:
        `[*, m]`, contiguous.

    Raises:
        ValueError: If the shapes or the devices do not fit.
        TypeError: If the dtypes differ, or `A` has another layout.

    Example:
        >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 3]]))
        >>> tsa.spmv(A, torch.ones(2), torch.ones(2), alpha=2, beta=-1)
        tensor([5., 5.])
    """
    return _product("spmv", A, transpose, out_dtype, _values_of("spmv", A), x, y, alpha, beta)


def spmm(
    A: SparseMatrix | Tensor,
    x: Tensor,
    y: Tensor | None = None,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
    transpose: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Multiplies dense matrices by a sparse one: `alpha * op(A) @ x + beta * y`.

    `alpha`, `beta`, `transpose`, `out_dtype` and the errors are those of `spmv`.

    Args:
        A: A `SparseMatrix`, or a torch CSR tensor. op(A) is `m` by `k`.
        x: `[*, k, n]`. Batch axes broadcast with those of `y` and of the values of `A`.
        y: `[*, m, n]`, in the dtype of the result. It is ignored if `beta` is the number 0.

    Returns:
        `[*, m, n]`, contiguous.

    Example:
        >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 3]]))
        >>> tsa.spmm(A, torch.eye(2), transpose=True)
        tensor([[1., 0.],
                [2., 3.]])
    """
    return _product("spmm", A, transpose, out_dtype, _values_of("spmm", A), x, y, alpha, beta)


def sddmm(A: SparseMatrix | Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The entries of the dense product `a @ b` at the pattern of a sparse matrix.

    Args:
        A: A `SparseMatrix` or a torch CSR tensor, `m` by `n`. Its values are not used.
        a: `[*, m, p]`.
        b: `[*, p, n]`. Batch axes broadcast with those of `a`.

    Returns:
        `[*, nnz]`, in the entry order of `A`.

    Raises:
        ValueError: If the shapes or the devices do not fit.
        TypeError: If the dtypes differ, or `A` has another layout.

    Example:
        >>> a = torch.tensor([[1.0, 2], [3, 4]])
        >>> tsa.sddmm(tsa.SparseMatrix(torch.eye(2)), a, a.T)
        tensor([ 5., 25.])
    """
    _check_sparse("sddmm", A)
    check_tensor("sddmm", "a", a)
    check_tensor("sddmm", "b", b)
    if b.dim() >= 2 and b.shape[-1] != A.shape[1]:
        raise ValueError(
            f"sddmm: b has shape {list(b.shape)}; it must be [*, p, {A.shape[1]}], with the "
            "pattern's columns"
        )
    if needs_split(a, b):
        return on_shards("sddmm", partial(sddmm, A), sddmm_axes, a=a, b=b)
    if isinstance(A, Tensor):
        return sddmm_op(A.crow_indices(), A.col_indices(), a, b)
    A._check_source()
    return to_entry_order(sddmm_op(A._rows.crow, A._rows.col, a, b), A._rows.order)


def _check_sparse(op: str, A: SparseMatrix | Tensor) -> None:
    if isinstance(A, SparseMatrix):
        return
    if not isinstance(A, Tensor) or A.layout != torch.sparse_csr:
        given = f"tensor of layout {A.layout}" if isinstance(A, Tensor) else type(A).__name__
        raise TypeError(f"{op}: A is a {given}; it must be a CSR tensor, or pass SparseMatrix(A)")
    check_matrix(op, A)


def _values_of(op: str, A: SparseMatrix | Tensor) -> Tensor:
    _check_sparse(op, A)
    return A.values() if isinstance(A, Tensor) else A._current_values()


def _product(
    function: str,
    A: SparseMatrix | Tensor,
    transpose: bool,
    out_dtype: torch.dtype | None,
    values: Tensor,
    x: Tensor,
    y: Any,
    alpha: Scalar,
    beta: Scalar,
) -> Tensor:
    transpose = checked_flag(function, "transpose", transpose)
    check_tensor(function, "x", x)
    alpha = checked_scalar(function, "alpha", alpha, x.dtype)
    if y is None:
        beta = 1
    else:
        check_tensor(function, "y", y)
        beta = checked_scalar(function, "beta", beta, x.dtype)
    if needs_split(values, x, y, alpha, beta):
        again = partial(_product, function, A, transpose, out_dtype)
        operands = {"values": values, "x": x, "y": y, "alpha": alpha, "beta": beta}
        return on_shards(function, again, partial(product_axes, function), **operands)
    options = function, A, transpose, values, x
    if op_can_take(alpha) and op_can_take(beta):
        return _call_op(*options, y, alpha, beta, out_dtype)

    # Arithmetic applies the scalars. The op still checks y, and broadcasts the sum with it.
    dtype = out_dtype or product_dtype(x)
    if y is not None and y.dtype != dtype and not is_autocast(y):
        raise TypeError(f"{function}: y has dtype {y.dtype}; it must have the output's, {dtype}")
    if dtype in HALF_TYPES and dtype == product_dtype(x):
        out_dtype, y = torch.float32, y if y is None else widened(y)
    total = _call_op(*options, y, 1, 0, out_dtype)
    total = total if is_number(alpha, 1) else total * alpha
    if y is not None and not is_number(beta, 0):
        total = total + (widened(y) if is_number(beta, 1) else widened(y) * beta)
    return rounded(total, dtype)


def _call_op(function: str, A: Any, transpose: bool, values: Tensor, x: Tensor, *rest: Any) -> Any:
    y, alpha, beta, out_dtype = rest
    if isinstance(A, Tensor):
        arrays = A.crow_indices(), A.col_indices(), floating_like(values, x), A.shape
        options = {"alpha": alpha, "beta": beta} if y is not None or alpha != 1 else {}
        return csr_ops[function](*arrays, x, y, transpose=transpose, out_dtype=out_dtype, **options)
    values, rows, columns = A._operands_for(values, x)
    pattern = [*columns, *rows] if transpose else [*rows, *columns]
    return matrix_product_op(values, x, pattern, y, function, alpha, beta, out_dtype)
