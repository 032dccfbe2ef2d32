from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import torch
from torch import Tensor

from ._autocast import widened
from ._native import ops
from ._saving import Saved, loadable
from ._scalars import (
    SCALARS,
    Scalar,
    check_tensor,
    checked_flag,
    checked_scalar,
    floating_like,
    from_numpy,
    is_floating,
)
from ._sharding import gathered, is_dtensor
from ._sparse_arithmetic import (
    analyse_product,
    analyse_sum,
    check_operands,
    check_summands,
    matched,
)
from ._sparse_entries import entry_places, sum_at, to_entry_order
from ._sparse_layouts import BLOCK_LAYOUTS, BY_COLUMNS, check_layout, to_layout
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
    unpacked,
)
from ._sparse_solve import solve_once
from ._sparse_sources import take_apart
from ._sparse_watch import Watch, check_source, check_source_
from ._versions import (
    as_size,
    check_conjugate_of_dtensor,
)

_planned_spmm = ops._planned_spmm.default


# torch.compile follows `@` only on a frozen dataclass.
@loadable
@dataclass(frozen=True, init=False, eq=False, repr=False, kw_only=True)
class SparseMatrix(Saved):
    """A sparse matrix whose pattern has been checked and analysed, for repeated products.

    `source` is a 2-D torch tensor, sparse or dense, a SciPy sparse matrix or a NumPy array. The
    pattern is copied; the values of a torch sparse tensor are not, and are read at every product.
    """

    _values: Tensor
    _rows: Orientation
    _columns: Orientation
    # For a matrix of a torch sparse tensor. The watch is not a field, as a graph could not hold it.
    _token: Tensor | None
    _watch = None  # type: Watch | None

    # Makes NumPy defer to us rather than multiply element by element.
    __array_ufunc__ = None

    def __init__(
        self,
        source: Any = None,
        *,
        _values: Any = None,
        _rows: Any = None,
        _columns: Any = None,
        _token: Any = None,
    ) -> None:
        # torch.compile rebuilds a dataclass from its fields, by name.
        if _rows is not None:
            self._fill((_rows, _columns), _values, _token)
            return
        plan, values = take_apart(source)
        check_values("SparseMatrix", "values", plan, values)
        self._fill(plan, values)
        if isinstance(source, Tensor) and source.layout != torch.strided:
            self._follow(source)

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
        return as_size(shape_of(self._plan))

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
        self._check_source()
        return self._values.clone() if self._is_packed else self._values

    def indices(self) -> Tensor:
        """The row and the column of each entry, as an int64 tensor of shape [2, nnz]."""
        self._check_source()
        rows = self._rows
        return to_entry_order(torch.stack([entry_rows(rows), rows.col.long()]), rows.order)

    @property
    def T(self) -> SparseMatrix:
        return self._transposed(self._values)

    @property
    def H(self) -> SparseMatrix:
        if not self.dtype.is_complex:
            return self.T
        if is_dtensor(self._values):
            check_conjugate_of_dtensor()
        if self._is_packed:
            return self.T.with_values(self.values.conj())
        return self._transposed(self._values.conj())

    def with_values(self, values: Tensor) -> SparseMatrix:
        """The same pattern with other values, [*, nnz], at no cost."""
        return _checked(unpacked(self._plan), values)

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
        current = self._current_values()
        values = current.to(*args, **kwargs)
        if values is current:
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
        upper = checked_flag("solve_triangular", "upper", upper)
        unit = checked_flag("solve_triangular", "unitriangular", unitriangular)
        return solve_once(self._plan, self._checked_values(), b, upper, unit)

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return _refuse_summand(other)
        a, b = self._checked_values(), other._checked_values()
        check_operands("SparseMatrix sum", a, b)
        total = analyse_sum(self._plan, other._plan)
        return assemble(total.plan, total.apply(a, b))

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return _refuse_summand(other)
        a, b = matched(self._values, other._current_values())
        check_summands(a, b)
        if b.dtype == torch.bool:
            raise TypeError("SparseMatrix sum: bool matrices have no difference; use .to(dtype)")
        return self + other.with_values(-b)

    def __radd__(self, other: Any) -> Any:
        return _refuse_summand(other)

    __rsub__ = __radd__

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
        values, rows, columns = self._current_values(), self._rows, self._columns
        # For a small matrix, these steps would add a sixth to the time of the usual call.
        if type(x) is not Tensor or x.dtype != values.dtype or x.layout != torch.strided:
            if not _is_array(x):
                return NotImplemented
            check_tensor("SparseMatrix product", "x", x)
            values, (rows, columns) = self._operands_for(values, x)
        product: Tensor = _planned_spmm(values, x, *rows, *columns)
        return product

    def __rmatmul__(self, x: Tensor) -> Tensor:
        if not _is_array(x):
            return NotImplemented
        check_tensor("SparseMatrix product", "x", x)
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
        source = self._source
        # In a copy of a module, the matrix belongs to the copy of its source. torch can copy only
        # some kinds of sparse tensor.
        is_copyable = type(source) is Tensor and source.is_sparse and source.is_leaf
        # A plan never changes, so copies can share it.
        if source is None or not (is_copyable or id(source) in memo):
            values = values if values.is_leaf else values.detach()
            return assemble(self._plan, copy.deepcopy(values, memo))
        copied = assemble(self._plan, values)
        copied._move_to_source(copy.deepcopy(source, memo))
        return copied

    def __copy__(self) -> SparseMatrix:
        return self.T.T

    def _stored(self) -> dict[str, Any]:
        values, source = self._current_values(), self._source
        state = {
            "crow": self._rows.crow,
            "col": self._rows.col,
            "order": self._rows.order,
            "values": values,
            "size": tuple(self.shape),
            "packed": self._is_packed,
        }
        if source is None:
            return state
        # In a file of a module, the matrix goes on belonging to its source. But torch may refuse to
        # load compressed indices that are out of order, and then the two must not share memory.
        is_sorted = all(isinstance(side, SortedOrientation) for side in self._plan)
        is_kept = source.is_sparse or (is_sorted and source.layout not in BLOCK_LAYOUTS)
        stored = values.detach() if is_kept else values.detach().clone()
        state["values"] = stored.requires_grad_(values.requires_grad)
        return state | {"source": source} if is_kept else state

    def _restore(self, state: dict[str, Any]) -> None:
        plan = plan_csr(state["crow"], state["col"], state["size"], order=state["order"])
        matrix = _checked(plan, state["values"])
        self._fill(matrix.packed()._plan if state["packed"] else plan, matrix._values)
        if "source" in state and not self._values.is_meta:
            # torch does not store whether a sparse tensor requires gradients.
            source = state["source"]
            self._move_to_source(source.requires_grad_() if self._values.requires_grad else source)

    @property
    def _plan(self) -> Plan:
        return self._rows, self._columns

    @property
    def _source(self) -> Tensor | None:
        """The torch sparse tensor that the values belong to, while anything else can reach it."""
        return None if self._watch is None else self._watch.source

    @property
    def _is_packed(self) -> bool:
        return self._rows.packed is not None

    def _transposed(self, view_of_values: Tensor) -> SparseMatrix:
        transposed = assemble((self._columns, self._rows), view_of_values)
        object.__setattr__(transposed, "_token", self._token)
        object.__setattr__(transposed, "_watch", self._watch)
        return transposed

    def _follow(self, source: Tensor) -> None:
        watch = Watch(source)
        object.__setattr__(self, "_token", watch.new_token())
        object.__setattr__(self, "_watch", watch)

    def _move_to_source(self, source: Tensor) -> None:
        """For a new copy of a matrix, and the copy of its source."""
        values = take_apart(source)[1]
        self._fill(self._plan, values.conj() if self._values.is_conj() else values)
        self._follow(source)

    def _check_source(self) -> None:
        """For a result that is not computed from `_current_values()`."""
        if self._token is None:
            return
        # torch.export, which by default traces without Dynamo, refuses a write to a constant.
        (check_source_ if torch.compiler.is_dynamo_compiling() else check_source)(self._token)

    def _current_values(self) -> Tensor:
        if self._token is None:
            return self._values
        if torch.compiler.is_compiling() or self._watch is None:
            # A graph keeps the check only if something depends on it.
            checked: Tensor = self._values * check_source(self._token)
            return checked
        if self._watch.source is not None:
            check_source(self._token)
        return self._values

    def _operands_for(self, values: Tensor, x: Tensor) -> tuple[Tensor, Plan]:
        """The values and the plan with which to multiply `x`."""
        matching = floating_like(values, x)
        return matching, self._plan if matching is values else unpacked(self._plan)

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
        if not isinstance(scalar, SCALARS):
            raise TypeError(
                f"SparseMatrix multiple: the scalar is a {type(scalar).__name__}; it must be a "
                "number or a 0-d tensor. For a matrix product, use @"
            )
        if not is_floating(self._values) and self.dtype != torch.int32:
            # Repeated entries must add up in the dtype of the result.
            dtype = op(self._values.new_empty(0), scalar).dtype
            if dtype != self.dtype:
                return self.with_values(self._current_values().to(dtype))._scaled(op, scalar)
        dtype = torch.float32 if op is torch.div and self.dtype == torch.int32 else self.dtype
        scalar = checked_scalar("SparseMatrix multiple", "the scalar", scalar, dtype)
        # Half types round once, at the end.
        plan, values = self._coalesced(widen=True)
        scaled = op(values, scalar)
        return assemble(plan, scaled if values.dtype == self.dtype else scaled.to(self.dtype))

    def _fill(self, plan: Plan, values: Tensor, token: Tensor | None = None) -> None:
        object.__setattr__(self, "_token", token)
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


def _is_array(operand: Any) -> bool:
    """Whether it is an array of any library. Other types get their turn at an operator."""
    return isinstance(operand, Tensor) or hasattr(operand, "__array__") or hasattr(operand, "tocoo")


def _refuse_summand(other: Any) -> Any:
    if not _is_array(other):
        return NotImplemented
    raise TypeError(
        f"SparseMatrix sum: the other operand is a {type(other).__name__}; pass "
        "SparseMatrix(other), or for a dense sum use A.to_dense()"
    )


def _checked(plan: Plan, values: Tensor) -> SparseMatrix:
    check_values("SparseMatrix", "values", plan, values)
    return assemble(plan, values)
