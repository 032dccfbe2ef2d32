"""The sparse products as functions of a SparseMatrix or a torch CSR tensor."""

from typing import TypeGuard

import torch
from torch import Tensor

from ._autocast import HALF_TYPES, product_dtype, solve_dtype
from ._batching import check_batches
from ._native import ops
from ._scalars import (
    Scalar,
    check_tensor,
    checked_flag,
    checked_scalar,
    floating_like,
    from_numpy,
    is_number,
)
from ._sharded_ops import COLUMNS, ROWS, VECTORS
from ._sharding import Split, needs_split, whole
from ._sparse_entries import to_entry_order
from ._sparse_matrix import SparseMatrix
from ._sparse_pattern import shape_of
from ._sparse_sources import check_matrix

_spmv = ops.spmv.default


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
    """`alpha * op(A) @ x + beta * y` for vectors `x` of shape [*, k].

    `y` is ignored when `beta` is the number 0. Half inputs may ask for `out_dtype=torch.float32`.
    """
    values, transpose = _values_of("spmv", A), checked_flag("spmv", "transpose", transpose)
    if (
        y is not None
        and not transpose
        and out_dtype is None
        and _op_can_scale(A, x, y, alpha, beta)
    ):
        rows = A._rows
        out: Tensor = _spmv(
            rows.crow, rows.col, values, shape_of(A._plan), x, y, alpha=alpha, beta=beta
        )
        return out
    return _scaled_product("spmv", A, values, x, y, alpha, beta, transpose, out_dtype)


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
    """As `spmv`, for matrices `x` of shape [*, k, n]."""
    values, transpose = _values_of("spmm", A), checked_flag("spmm", "transpose", transpose)
    return _scaled_product("spmm", A, values, x, y, alpha, beta, transpose, out_dtype)


def sddmm(A: SparseMatrix | Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The entries of `a @ b` at the pattern of `A`, as [*, nnz] in its entry order."""
    _check_sparse("sddmm", A)
    check_tensor("sddmm", "a", a)
    check_tensor("sddmm", "b", b)
    if b.dim() >= 2 and b.shape[-1] != A.shape[1]:
        raise ValueError(
            f"sddmm: b has shape {list(b.shape)}; it must be [*, p, {A.shape[1]}], with the "
            "pattern's columns"
        )
    if needs_split(a, b):
        split = Split("sddmm", {"a": (a, COLUMNS), "b": (b, ROWS)})
        return split.join(sddmm(A, *split.shards), VECTORS)
    if isinstance(A, Tensor):
        sampled: Tensor = ops.sddmm(A.crow_indices(), A.col_indices(), a, b)
        return sampled
    A._check_source()
    return to_entry_order(ops.sddmm(A._rows.crow, A._rows.col, a, b), A._rows.order)


def _op_can_scale(
    A: SparseMatrix | Tensor, x: Tensor, y: Tensor, alpha: Scalar, beta: Scalar
) -> TypeGuard[SparseMatrix]:
    """That is quicker than two more torch ops, where the plan has nothing to add."""
    return (
        type(A) is SparseMatrix
        and not torch.compiler.is_compiling()
        and A._rows.order is A._rows.packed is None
        and type(alpha) in (float, int)
        and type(beta) in (float, int)
        and type(x) is type(y) is Tensor
        and x.is_cpu
        and x.dtype == y.dtype == A.dtype
        # Under autocast the op would round y first.
        and not torch.is_autocast_enabled("cpu")
    )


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
    op: str,
    A: SparseMatrix | Tensor,
    values: Tensor,
    x: Tensor,
    transpose: bool,
    out_dtype: torch.dtype | None,
) -> Tensor:
    if isinstance(A, Tensor):
        values = floating_like(values, x)
        arrays = A.crow_indices(), A.col_indices(), values, A.shape
        out: Tensor = getattr(ops, op)(*arrays, x, transpose=transpose, out_dtype=out_dtype)
        return out

    own_axes = 1 if op == "spmv" else 2
    values, plan = A._operands_for(values, x)
    own, other = (plan[1], plan[0]) if transpose else plan
    inner = other.crow.shape[0] - 1
    if x.dim() < own_axes or x.shape[-own_axes] != inner:
        needed = f"[*, {inner}]" if op == "spmv" else f"[*, {inner}, n]"
        raise ValueError(f"{op}: x has shape {list(x.shape)}; it must be {needed}")
    has_vectors = op == "spmv" and x.dim() > 1
    product: Tensor = ops._planned_spmm.default(
        values, x.unsqueeze(-1) if has_vectors else x, *own, *other, out_dtype
    )
    return product.squeeze(-1) if has_vectors else product


def _check_y(op: str, y: Tensor, product: Tensor, dtype: torch.dtype) -> None:
    check_tensor(op, "y", y)
    if y.shape == product.shape and y.dtype == dtype and y.device == product.device:
        return
    sizes = product.shape[-1 if op == "spmv" else -2 :]
    if y.shape[-len(sizes) :] != sizes:
        needed = ", ".join(map(str, sizes))
        raise ValueError(
            f"{op}: y has shape {list(y.shape)}; it must be [*, {needed}], like the product"
        )
    check_batches(op, "y", y.shape[: -len(sizes)], product.shape[: -len(sizes)])
    if y.device != product.device:
        raise ValueError(f"{op}: y is on {y.device}; it must be on {product.device}, with x")
    if dtype not in (y.dtype, product_dtype(y), solve_dtype(y)):
        raise TypeError(f"{op}: y has dtype {y.dtype}; it must have the output's, {dtype}")


def _scaled_product(
    op: str,
    A: SparseMatrix | Tensor,
    values: Tensor,
    x: Tensor,
    y: Tensor | None,
    alpha: Scalar,
    beta: Scalar,
    transpose: bool,
    out_dtype: torch.dtype | None,
) -> Tensor:
    check_tensor(op, "x", x)
    if needs_split(values, x, y, alpha, beta):
        axes = VECTORS if op == "spmv" else COLUMNS
        operands = {"x": (x, axes), "y": (y, axes), "values": (values, VECTORS)}
        split = Split(op, {**operands, "alpha": (alpha, whole), "beta": (beta, whole)})
        x, y, values, alpha, beta = split.shards
        shard = _scaled_product(op, A, values, x, y, alpha, beta, transpose, out_dtype)
        return split.join(shard, axes)
    alpha, beta = from_numpy(alpha), from_numpy(beta)
    if y is None and is_number(alpha, 1):
        return _product(op, A, values, x, transpose, out_dtype)

    dtype = product_dtype(x)
    # Half types round once, at the end.
    rounds_later = dtype in HALF_TYPES and out_dtype in (None, dtype)
    total = _product(op, A, values, x, transpose, torch.float32 if rounds_later else out_dtype)
    out_dtype = out_dtype or dtype
    if not is_number(alpha, 1):
        total = total * checked_scalar(op, "alpha", alpha, dtype)
    if y is not None:
        _check_y(op, y, total, out_dtype)
        y = y if y.dtype == total.dtype else y.to(total.dtype)
        if is_number(beta, 0):
            # Unlike dropping y, this keeps its shape and gives it a gradient of 0.
            total = total + y.masked_fill(y.new_ones((), dtype=torch.bool), 0)
        else:
            total = _add_scaled(total, y, checked_scalar(op, "beta", beta, dtype))
    return total if total.dtype == out_dtype else total.to(out_dtype)


def _add_scaled(total: Tensor, y: Tensor, beta: Scalar) -> Tensor:
    # As `alpha`, a float that changes would recompile, and an A2 would round a large integer.
    if isinstance(beta, Tensor) or torch.compiler.is_compiling() or y.dtype == torch.int32:
        return total + y * beta
    return total.add(y, alpha=beta)
