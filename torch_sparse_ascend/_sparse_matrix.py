from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import torch
from torch import Tensor
from torch.utils import _pytree

from ._autocast import widened
from ._native import ops
from ._scalars import Scalar, check_tensor, checked_scalar, from_numpy
from ._sharding import gathered
from ._sparse_arithmetic import analyse_product, analyse_sum, check_operands, check_summands
from ._sparse_entries import entry_places, sum_at, to_entry_order
from ._sparse_layouts import BY_COLUMNS, check_layout, to_layout
from ._sparse_pattern import (
    Orientation,
    Plan,
    SortedOrientation,
    entry_rows,
    has_no_repeats,
    in_row_major_order,
    outside_inference_mode,
    pack,
    plan_coo,
    plan_csr,
    shape_of,
)
from ._sparse_solve import solve_once
from ._sparse_sources import stored_values, take_apart

_planned_spmm = ops._planned_spmm.default


# torch.compile follows `@` only on a frozen dataclass.
@dataclass(frozen=True, init=False, eq=False, repr=False, kw_only=True)
class SparseMatrix:
    """A sparse matrix whose pattern has been checked and analysed, for repeated products.

    `source` is a 2-D torch tensor, sparse or dense, or a SciPy sparse matrix. The pattern is
    copied; the values of a torch sparse tensor are not, and are read at every product.
    """

    _values: Tensor
    _rows: Orientation
    _columns: Orientation

    # The torch sparse tensor that the values belong to, and its version then. Not a field.
    _origin = None  # type: tuple[Tensor, int] | None

    # Makes NumPy defer to us rather than multiply element by element.
    __array_ufunc__ = None

    def __init__(
        self, source: Any = None, *, _values: Any = None, _rows: Any = None, _columns: Any = None
    ) -> None:
        # torch.compile rebuilds a dataclass from its fields, by name.
        if _rows is None:
            (_rows, _columns), _values = take_apart(source)
            check_values("SparseMatrix", "values", (_rows, _columns), _values)
            if (
                isinstance(source, Tensor)
                and source.layout != torch.strided
                and not source.is_inference()
            ):
                object.__setattr__(self, "_origin", (source, source._version))
        self._fill((_rows, _columns), _values)

    @classmethod
    def from_csr(
        cls, crow: Tensor, col: Tensor, values: Tensor, size: Sequence[int], *, index_base: int = 0
    ) -> SparseMatrix:
        """Rows may be unsorted, and repeated columns add. `values` is [*, nnz]."""
        return _checked(plan_csr(crow, col, size, index_base), values)

    @classmethod
    def from_coo(
        cls, row: Tensor, col: Tensor, values: Tensor, size: Sequence[int], *, index_base: int = 0
    ) -> SparseMatrix:
        """Entries may come in any order, which the matrix keeps. Repeated entries add."""
        return _checked(plan_coo(row, col, size, index_base), values)

    @property
    def shape(self) -> torch.Size:
        """[rows, columns]. Batch axes are those of `values`."""
        return torch.Size(shape_of(self._plan))

    @property
    def nnz(self) -> int:
        return self._rows.col.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self._values.dtype

    @property
    def device(self) -> torch.device:
        return self._values.device

    @property
    def values(self) -> Tensor:
        """[*, nnz], in entry order. A packed matrix gives a copy."""
        return self._values.clone() if self._is_packed else self._current_values()

    def indices(self) -> Tensor:
        """The row and the column of each entry, as an int64 tensor of shape [2, nnz]."""
        rows = self._rows
        return to_entry_order(torch.stack([entry_rows(rows), rows.col.long()]), rows.order)

    @property
    def T(self) -> SparseMatrix:
        return self._transposed(self._values)

    @property
    def H(self) -> SparseMatrix:
        if not self.dtype.is_complex:
            return self.T
        if self._is_packed:
            return self.T.with_values(self.values.conj())
        return self._transposed(self._current_values().conj())

    def with_values(self, values: Tensor) -> SparseMatrix:
        """The same pattern with other values, [*, nnz], at no cost."""
        return _checked((self._rows.unpacked(), self._columns.unpacked()), values)

    def packed(self) -> SparseMatrix:
        """A snapshot, laid out for the fastest products with a constant matrix."""
        if self._values.dim() > 1:
            raise ValueError(
                f"SparseMatrix.packed: values has shape {list(self._values.shape)}; only a single "
                "matrix, with values [nnz], can be packed"
            )
        with outside_inference_mode():
            snapshot = self._checked_values().clone(memory_format=torch.contiguous_format)
        return assemble(self._plan if snapshot.is_meta else pack(self._plan, snapshot), snapshot)

    def to(self, *args: Any, **kwargs: Any) -> SparseMatrix:
        """Takes a device, a dtype or both, as `Tensor.to` does. A packed matrix is packed anew."""
        values = self._current_values().to(*args, **kwargs)
        if values is self._values:
            return self
        moved = assemble((self._rows.to(values.device), self._columns.to(values.device)), values)
        return moved.packed() if self._is_packed else moved

    def to_dense(self) -> Tensor:
        shape = shape_of(self._plan)
        repeats = not has_no_repeats(self._plan)
        if repeats and self.device.type == "npu":
            # Summing repeats there takes a search for each place, so the empty ones are left out.
            return self.coalesce().to_dense()
        # A transpose has its values in the order of its columns.
        by_columns = self._rows.order is not None and self._columns.order is None
        lines, steps = (self._columns, (1, shape[1])) if by_columns else (self._rows, (shape[1], 1))
        places = entry_places(lines.crow, lines.col, *steps)
        return sum_at(lines.in_csr_order(self._checked_values()), places, shape, repeats)

    def coalesce(self) -> SparseMatrix:
        """The same matrix with its entries in row-major order, and repeated ones summed."""
        plan, values = self._coalesced()
        return assemble(plan, values.clone() if values is self._values else values)

    def to_torch(
        self, layout: torch.layout = torch.sparse_csr, *, blocksize: Sequence[int] | None = None
    ) -> Tensor:
        """A torch tensor of that layout, coalesced as torch requires. Blocks default to 1 by 1."""
        check_layout(layout, blocksize, self.shape)
        if layout == torch.strided:
            return self.to_dense()
        if self._values.dim() > 1:
            raise ValueError("SparseMatrix.to_torch: the values are batched; they must be [nnz]")
        matrix = self.T if layout in BY_COLUMNS else self
        if not isinstance(matrix._rows, SortedOrientation) or matrix._rows.order is None:
            matrix = matrix.coalesce()
        values = gathered(matrix._rows.in_csr_order(matrix._checked_values()))
        return to_layout(matrix._rows, values, self.shape, layout, blocksize)

    def solve_triangular(self, b: Tensor, *, upper: bool, unitriangular: bool = False) -> Tensor:
        """Solves with the named triangle alone. `b` is one vector or [*, m, n].

        Each call analyses the pattern; a `SolvePlan` does that once.
        """
        return solve_once(self._plan, self._checked_values(), b, upper, unitriangular)

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        a, b = self._checked_values(), other._checked_values()
        check_operands("SparseMatrix sum", a, b)
        total = analyse_sum(self._plan, other._plan)
        return assemble(total.plan, total.apply(a, b))

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        check_summands(self._values, other._values)
        return self + other.with_values(-other._current_values())

    def __mul__(self, scalar: Scalar) -> SparseMatrix:
        return self._scaled(torch.mul, scalar)

    def __rmul__(self, scalar: Scalar) -> SparseMatrix:
        return self._scaled(torch.mul, scalar)

    def __truediv__(self, scalar: Scalar) -> SparseMatrix:
        return self._scaled(torch.div, scalar)

    def __neg__(self) -> SparseMatrix:
        return self._scaled(torch.mul, -1)

    @overload
    def __matmul__(self, x: Tensor) -> Tensor: ...
    @overload
    def __matmul__(self, x: SparseMatrix) -> SparseMatrix: ...
    def __matmul__(self, x: Tensor | SparseMatrix) -> Tensor | SparseMatrix:
        if isinstance(x, SparseMatrix):
            a, b = self._checked_values(), x._checked_values()
            check_operands("SparseMatrix product", a, b)
            analysis = analyse_product(self._plan, x._plan)
            return assemble(analysis.plan, analysis.apply(a, b))
        if not isinstance(x, Tensor):
            return NotImplemented
        product: Tensor = _planned_spmm(self._current_values(), x, *self._rows, *self._columns)
        return product

    def __rmatmul__(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            return NotImplemented
        if x.shape[-1:] != self.shape[:1]:
            raise ValueError(
                f"SparseMatrix product: x has shape {list(x.shape)}; on the left it must be "
                f"[*, {self.shape[0]}], to match the matrix's rows"
            )
        if x.dim() == 1:
            return self.T @ x
        # As a batch of vectors, the rows of x are transposed by the op, which is quick at it.
        matrix = self if self._values.dim() == 1 else self.with_values(self.values.unsqueeze(-2))
        return (matrix.T @ x.unsqueeze(-1)).squeeze(-1)

    def __repr__(self) -> str:
        packed = ", packed" if self._is_packed else ""
        return (
            f"SparseMatrix(shape={tuple(self.shape)}, nnz={self.nnz}, dtype={self.dtype}, "
            f"device={self.device}{packed})"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseMatrix:
        values = self._current_values()
        # A plan never changes, so copies can share it.
        copied = copy.deepcopy(values if values.is_leaf else values.detach(), memo)
        return assemble(self._plan, copied)

    def __getstate__(self) -> dict[str, Any]:
        """Plain CSR arrays: a plan changes with the release and the machine."""
        crow, col, order, _ = self._rows
        return {
            "format": 1,
            "crow": crow,
            "col": col,
            "order": order,
            "values": self._current_values(),
            "size": tuple(self.shape),
            "packed": self._is_packed,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("SparseMatrix", state)
        plan = plan_csr(state["crow"], state["col"], state["size"], order=state["order"])
        values = _checked(plan, state["values"])._values
        self._fill(pack(plan, values) if state["packed"] else plan, values)

    @property
    def _plan(self) -> Plan:
        return self._rows, self._columns

    @property
    def _is_packed(self) -> bool:
        return self._rows.packed is not None

    def _transposed(self, view_of_values: Tensor) -> SparseMatrix:
        transposed = assemble((self._columns, self._rows), view_of_values)
        if not torch.compiler.is_compiling() and self._origin is not None:
            object.__setattr__(transposed, "_origin", self._origin)
        return transposed

    def _current_values(self) -> Tensor:
        if not torch.compiler.is_compiling() and self._origin is not None:
            source, version = self._origin
            if (
                source._version != version
                and stored_values(source).data_ptr() != self._values.data_ptr()
            ):
                raise RuntimeError(
                    "SparseMatrix: an in-place op has replaced the arrays of the sparse tensor "
                    "that this matrix was built from. Build it again, or keep the values in a "
                    "dense tensor and use with_values"
                )
        return self._values

    def _checked_values(self) -> Tensor:
        """The caller may have resized them since. Only a product with a tensor checks that."""
        values = self._current_values()
        check_values("SparseMatrix", "values", self._plan, values)
        return values

    def _coalesced(self, widen: bool = False) -> tuple[Plan, Tensor]:
        values = self._checked_values()
        if isinstance(self._rows, SortedOrientation):
            return in_row_major_order(self._plan), self._rows.in_csr_order(values)
        total = analyse_sum(self._plan)
        return total.plan, total.apply(widened(values) if widen else values)

    def _scaled(self, op: Callable[[Tensor, Any], Tensor], scalar: Scalar) -> SparseMatrix:
        scalar = from_numpy(scalar)
        if not isinstance(scalar, Scalar):
            raise TypeError(
                f"SparseMatrix multiple: the scalar is a {type(scalar).__name__}; it must be a "
                "number or a 0-d tensor. For a matrix product, use @"
            )
        dtype = torch.float32 if op is torch.div and self.dtype == torch.int32 else self.dtype
        scalar = checked_scalar("SparseMatrix multiple", "the scalar", scalar, dtype)
        # Half types round once, at the end.
        plan, values = self._coalesced(widen=True)
        scaled = op(values, scalar)
        return assemble(plan, scaled if values.dtype == self.dtype else scaled.to(self.dtype))

    def _fill(self, plan: Plan, values: Tensor) -> None:
        object.__setattr__(self, "_values", values)
        object.__setattr__(self, "_rows", plan[0])
        object.__setattr__(self, "_columns", plan[1])


def assemble(plan: Plan, values: Tensor) -> SparseMatrix:
    return SparseMatrix(_values=values, _rows=plan[0], _columns=plan[1])


def check_values(op: str, name: str, plan: Plan, values: Tensor) -> None:
    col = plan[0].col
    check_tensor(op, name, values)
    if values.shape[-1:] != col.shape:
        raise ValueError(
            f"{op}: {name} has shape {list(values.shape)}; it must be [*, {len(col)}], one "
            "value per entry"
        )
    if values.device != col.device:
        raise ValueError(
            f"{op}: {name} is on {values.device} but the pattern is on {col.device}; move "
            f"the {'matrix' if op == 'SparseMatrix' else 'plan'} with .to(device)"
        )


def check_format(name: str, state: dict[str, Any]) -> None:
    if state["format"] != 1:
        raise ValueError(
            f"{name}: the file has format {state['format']}, from a newer "
            "torch_sparse_ascend; this one reads format 1"
        )


def _checked(plan: Plan, values: Tensor) -> SparseMatrix:
    check_values("SparseMatrix", "values", plan, values)
    return assemble(plan, values)


def _flatten(matrix: SparseMatrix) -> tuple[list[Any], None]:
    """Without the packed form, which would go stale if the values were mapped."""
    return [matrix._current_values(), matrix._rows[:3], matrix._columns[:3]], None


def _flatten_with_keys(matrix: SparseMatrix) -> tuple[list[Any], None]:
    keys = map(_pytree.GetAttrKey, ("_values", "_rows", "_columns"))
    return list(zip(keys, _flatten(matrix)[0], strict=True)), None


def _unflatten(children: Any, _: None) -> SparseMatrix:
    values, rows, columns = children
    return assemble((Orientation(*rows), Orientation(*columns)), values)


# Saved files name the class by its public path.
SparseMatrix.__module__ = "torch_sparse_ascend"
torch.serialization.add_safe_globals([SparseMatrix])
_pytree.register_pytree_node(
    SparseMatrix,
    _flatten,
    _unflatten,
    serialized_type_name="torch_sparse_ascend.SparseMatrix",
    flatten_with_keys_fn=_flatten_with_keys,
)
