"""The sparse matrix that users hold: a checked pattern, and values that are never stale."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import torch
from torch import Tensor

from .._core.arguments import (
    SCALARS,
    Scalar,
    check_tensor,
    checked_flag,
    checked_scalar,
    from_numpy,
)
from .._core.axes import gathered, is_dtensor
from .._core.dtypes import floating_like, is_floating, rounded, widened
from .._core.modes import may_be_differentiated, outside_inference_mode
from .._core.saving import Saved, public_class
from .._core.torch_private import as_size, check_conjugate_of_dtensor
from .arithmetic import analyse_product, analyse_sum, check_operands, check_summands, matched
from .construction import pack, pattern_from_coo, pattern_from_csr
from .entry_ops import entry_places, sum_at, to_entry_order
from .layouts import BY_COLUMNS, check_layout, to_layout
from .pattern import Orientation, Pattern, SortedOrientation
from .product_ops import matrix_product_op
from .solve import analyse_solve
from .source_watch import Watch, can_be_copied, check_source, check_source_
from .sources import take_apart

# A Pattern, or the same as a plain pair, which is quicker to build.
_Sides = tuple[Orientation, Orientation]


# torch.compile can trace `@` on an object only if that is a frozen dataclass.
@public_class
@dataclass(frozen=True, init=False, eq=False, repr=False, kw_only=True)
class SparseMatrix(Saved):
    """A sparse matrix whose pattern has been checked and analysed, for repeated products.

    A matrix has one entry order, which `values`, `indices`, `with_values`, `T` and `H` share. It
    can be saved, deep-copied, and passed to compiled or exported code.

    Args:
        source: A 2-D torch tensor, sparse or dense, a SciPy sparse matrix or a NumPy array. The
            pattern is copied. The values of a COO, CSR or CSC tensor are not: each product reads
            them.

    Raises:
        ValueError: If the source is not 2-D, or its indices are malformed.
        TypeError: If it is of another type.

    Example:
        >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
        >>> A
        SparseMatrix(shape=(2, 2), nnz=3, dtype=torch.float32, device=cpu)
    """

    _values: Tensor
    _rows: Orientation
    _columns: Orientation
    # These two tie the matrix to the torch sparse tensor that it was built from, if any: see
    # source_watch.py. The watch is not a field, because a graph could not hold it.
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
        if _rows is not None:
            self._fill((_rows, _columns), _values, _token)
            return
        pattern, values = take_apart(source)
        check_values("SparseMatrix", "values", pattern[0].col, values)
        self._fill(pattern, values)
        if isinstance(source, Tensor) and source.layout != torch.strided:
            self._follow(source)

    @classmethod
    def from_csr(
        cls, crow: Tensor, col: Tensor, values: Tensor, size: Sequence[int], *, index_base: int = 0
    ) -> SparseMatrix:
        """Builds a matrix from compressed rows. Rows may be unsorted, and repeated columns add.

        Args:
            crow: `[rows + 1]`, where each row starts.
            col: `[nnz]`, the column of each entry.
            values: `[*, nnz]`. They are not copied, and gradients reach them.
            size: `(rows, columns)`.
            index_base: 1 for indices that count from 1.

        Returns:
            A matrix with its entries in the order given.

        Raises:
            ValueError: If an index is out of range, or the lengths or the devices do not fit.
            TypeError: If the indices are not int32 or int64 tensors.

        Example:
            >>> crow, col = torch.tensor([0, 2, 2]), torch.tensor([2, 0])
            >>> tsa.SparseMatrix.from_csr(crow, col, torch.tensor([5.0, 7]), (2, 3)).to_dense()
            tensor([[7., 0., 5.],
                    [0., 0., 0.]])
        """
        return _checked(pattern_from_csr(crow, col, size, index_base), values)

    @classmethod
    def from_coo(
        cls, row: Tensor, col: Tensor, values: Tensor, size: Sequence[int], *, index_base: int = 0
    ) -> SparseMatrix:
        """Builds a matrix from coordinates, in any order. Repeated entries add.

        Args:
            row: `[nnz]`, the row of each entry.
            col: `[nnz]`, its column.
            values: `[*, nnz]`. They are not copied, and gradients reach them.
            size: `(rows, columns)`.
            index_base: 1 for indices that count from 1.

        Returns:
            A matrix with its entries in the order given.

        Raises:
            ValueError: If an index is out of range, or the lengths or the devices do not fit.
            TypeError: If the indices are not int32 or int64 tensors.

        Example:
            >>> row, col = torch.tensor([1, 0, 1]), torch.tensor([0, 1, 0])
            >>> tsa.SparseMatrix.from_coo(row, col, torch.ones(3), (2, 2)).to_dense()
            tensor([[0., 1.],
                    [2., 0.]])
        """
        return _checked(pattern_from_coo(row, col, size, index_base), values)

    @property
    def shape(self) -> torch.Size:
        """`[rows, columns]`. Batch axes are those of `values`.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.shape
            torch.Size([2, 2])
        """
        return as_size(self._pattern.shape())

    @property
    def nnz(self) -> int:
        """The number of stored entries, repeats and zeros included.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.nnz
            3
        """
        return self._rows.col.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.dtype
            torch.float32
        """
        return self._values.dtype

    @property
    def device(self) -> torch.device:
        """The device of the values and the pattern.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.device
            device(type='cpu')
        """
        return self._values.device

    @property
    def values(self) -> Tensor:
        """`[*, nnz]`, in entry order: the caller's own tensor, or for a packed matrix a copy.

        Raises:
            RuntimeError: If the torch sparse tensor that the matrix was built from has changed its
                pattern. So does every use of the values.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.values
            tensor([1., 2., 4.])
        """
        self._check_source()
        return self._values.clone() if self._is_packed else self._values

    def indices(self) -> Tensor:
        """The row and the column of each entry.

        Returns:
            An int64 tensor, `[2, nnz]`, in entry order.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.indices()
            tensor([[0, 0, 1],
                    [0, 1, 1]])
        """
        self._check_source()
        rows = self._rows
        return to_entry_order(torch.stack([rows.entry_rows(), rows.col.long()]), rows.order)

    @property
    def T(self) -> SparseMatrix:
        """The transpose, at no cost. It shares the values and their order.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.T @ torch.ones(2)
            tensor([1., 6.])
        """
        return self._transposed(self._values)

    @property
    def H(self) -> SparseMatrix:
        """The conjugate transpose. It shares the values and their order.

        Example:
            >>> tsa.SparseMatrix(torch.tensor([[1j, 2]])).H.to_dense().imag
            tensor([[-1.],
                    [ 0.]])
        """
        if not self.dtype.is_complex:
            return self.T
        if is_dtensor(self._values):
            check_conjugate_of_dtensor()
        if self._is_packed:
            return self.T.with_values(self.values.conj())
        return self._transposed(self._values.conj())

    def with_values(self, values: Tensor) -> SparseMatrix:
        """The same pattern with other values, at no cost.

        Args:
            values: `[*, nnz]`, in entry order. Batch axes make a batch of matrices.

        Returns:
            A matrix that reads `values` at each product, and passes gradients to them.

        Raises:
            ValueError: If their length or their device is not the pattern's.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.with_values(torch.ones(3)) @ torch.ones(2)
            tensor([2., 1.])
        """
        return _checked((self._rows.unpacked(), self._columns.unpacked()), values)

    def packed(self) -> SparseMatrix:
        """A snapshot, laid out for the fastest products with a constant matrix.

        Returns:
            A matrix with a copy of the values. It takes about five times the memory of CSR arrays.

        Raises:
            ValueError: If the values have batch axes.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.packed() @ torch.ones(2)
            tensor([3., 4.])
        """
        if self._values.dim() > 1:
            raise ValueError(
                f"SparseMatrix.packed: values has shape {list(self._values.shape)}; only a single "
                "matrix, with values [nnz], can be packed"
            )
        with outside_inference_mode():
            snapshot = self._checked_values().clone(memory_format=torch.contiguous_format)
        return assemble(
            self._pattern if snapshot.is_meta else pack(self._pattern, snapshot), snapshot
        )

    def to(self, *args: Any, **kwargs: Any) -> SparseMatrix:
        """Takes a device, a dtype or both, as `Tensor.to` does.

        Returns:
            The converted matrix, packed anew if this one is packed, or this one if it fits already.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.to(torch.float64).dtype
            torch.float64
        """
        current = self._current_values()
        values = current.to(*args, **kwargs)
        if values is current:
            return self
        moved = assemble(self._pattern.to(values.device), values)
        return moved.packed() if self._is_packed else moved

    def to_dense(self) -> Tensor:
        """The matrix as a dense tensor, with gradients.

        Returns:
            `[*, rows, columns]`, in which repeated entries are summed.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.to_dense()
            tensor([[1., 2.],
                    [0., 4.]])
        """
        shape = self._pattern.shape()
        repeats = self._pattern.has_repeats()
        if repeats and self.device.type == "npu":
            # On an NPU, summing repeats costs a search for each place of the result. Coalescing
            # first leaves out the places that are empty.
            return self.coalesce().to_dense()
        # A transpose has its values in the order of its columns.
        by_columns = self._rows.order is not None and self._columns.order is None
        lines, steps = (self._columns, (1, shape[1])) if by_columns else (self._rows, (shape[1], 1))
        places = entry_places(lines.crow, lines.col, *steps)
        return sum_at(lines.in_csr_order(self._checked_values()), places, shape, repeats)

    def coalesce(self) -> SparseMatrix:
        """Sorts the entries by row and then by column, and sums those that repeat.

        Returns:
            The same matrix, with values of its own through which gradients flow.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.T.coalesce().indices()
            tensor([[0, 1, 1],
                    [0, 0, 1]])
        """
        pattern, values = self._coalesced()
        return assemble(pattern, values.clone() if values is self._values else values)

    def to_torch(
        self, layout: torch.layout = torch.sparse_csr, *, blocksize: Sequence[int] | None = None
    ) -> Tensor:
        """The matrix as a torch tensor, coalesced as torch requires, with gradients.

        Args:
            layout: Any of torch's sparse layouts, or `torch.strided`.
            blocksize: For BSR and BSC, two sizes that divide the shape. The default is 1 by 1.

        Returns:
            A 2-D tensor with int64 indices.

        Raises:
            ValueError: If a sparse layout meets batched values, or `blocksize` does not fit.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.to_torch(torch.sparse_coo).layout
            torch.sparse_coo
        """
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
        """Solves `T x = b` for one triangle T of the matrix.

        Each call analyses the pattern. A `SolvePlan` does that once.

        Args:
            b: One vector, or `[*, m, n]`. Batch axes broadcast with those of the values.
            upper: Whether T is the upper triangle. The other one is never read.
            unitriangular: Whether the diagonal is ones, whatever is stored there.

        Returns:
            `x`, shaped like `b`, with the batch axes of both.

        Raises:
            ValueError: If the shapes do not fit, or a row stores no diagonal entry.
            TypeError: If the dtypes differ.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A.solve_triangular(torch.tensor([3.0, 4]), upper=True)
            tensor([1., 1.])
        """
        upper = checked_flag("solve_triangular", "upper", upper)
        unit = checked_flag("solve_triangular", "unitriangular", unitriangular)
        values = self._checked_values()
        # A subclass may be a tracer's, which does not show whether gradients will be asked for.
        has_backward = type(b) is not Tensor or may_be_differentiated(values, b)
        analysis = analyse_solve(
            self._pattern, upper, unit, is_repeated=False, needs_transpose=has_backward
        )
        return analysis.apply(values, b)

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        """`A + B`, and likewise `A - B`. Each call analyses the patterns; a `SumPlan` does it once.

        Args:
            other: A `SparseMatrix` of the same shape, dtype and device.

        Returns:
            A coalesced matrix. An entry that cancels stays in it, as a zero.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> (A + A.T).values
            tensor([2., 2., 2., 8.])
        """
        if not isinstance(other, SparseMatrix):
            return _refuse_summand(other)
        a, b = self._checked_values(), other._checked_values()
        check_operands("SparseMatrix sum", a, b)
        total = analyse_sum(self._pattern, other._pattern)
        return assemble(total.pattern, total.apply(a, b))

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
        """`A * c`, and likewise `c * A`, `A / c` and `-A`.

        Args:
            scalar: A number or a 0-d tensor.

        Returns:
            A coalesced matrix.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> (A * 2).values
            tensor([2., 4., 8.])
        """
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
        """`A @ x`, and likewise `x @ A`, with the shapes of `torch.matmul`.

        Args:
            x: One vector, or `[*, k, n]`, or a `SparseMatrix`. For that, each call analyses the
                patterns; a `ProductPlan` does it once.

        Returns:
            A dense tensor, or for two sparse matrices a coalesced one.

        Raises:
            ValueError: If the shapes or the devices do not fit.
            TypeError: If the dtypes differ.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> A @ torch.ones(2), (A @ A).values
            (tensor([3., 4.]), tensor([ 1., 10., 16.]))
        """
        if isinstance(x, SparseMatrix):
            a, b = self._checked_values(), x._checked_values()
            check_operands("SparseMatrix product", a, b)
            analysis = analyse_product(self._pattern, x._pattern)
            return assemble(analysis.pattern, analysis.apply(a, b))
        values, rows, columns = self._current_values(), self._rows, self._columns
        # The usual operand needs none of these steps, which would add a sixth to a small product.
        if type(x) is not Tensor or x.dtype != values.dtype or x.layout != torch.strided:
            if not _is_array(x):
                return NotImplemented
            check_tensor("SparseMatrix product", "x", x)
            values, rows, columns = self._operands_for(values, x)
        return matrix_product_op(values, x, [*rows, *columns])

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
        # The rows of x go in as a batch of vectors, since the op transposes them faster than torch.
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
        # In a copy of a module, the matrix belongs to the copy of its source. A pattern never
        # changes, so copies can share it.
        if source is None or not (can_be_copied(source) or id(source) in memo):
            values = values if values.is_leaf else values.detach()
            return assemble(self._pattern, copy.deepcopy(values, memo))
        copied = assemble(self._pattern, values)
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
        # In a file of a module, the matrix goes on belonging to its source. If that cannot go into
        # the file, the two must not share memory there.
        is_kept = self._watch is not None and self._watch.goes_into_a_file()
        stored = values.detach() if is_kept else values.detach().clone()
        state["values"] = stored.requires_grad_(values.requires_grad)
        return state | {"source": source} if is_kept else state

    def _restore(self, state: dict[str, Any]) -> None:
        pattern = pattern_from_csr(state["crow"], state["col"], state["size"], order=state["order"])
        matrix = _checked(pattern, state["values"])
        self._fill(matrix.packed()._pattern if state["packed"] else pattern, matrix._values)
        if "source" in state and not self._values.is_meta:
            # torch does not store whether a sparse tensor requires gradients.
            source = state["source"]
            self._move_to_source(source.requires_grad_() if self._values.requires_grad else source)

    @property
    def _pattern(self) -> Pattern:
        return Pattern(self._rows, self._columns)

    @property
    def _source(self) -> Tensor | None:
        """The torch sparse tensor that the values belong to, while anything else can reach it."""
        return None if self._watch is None else self._watch.source

    @property
    def _is_packed(self) -> bool:
        return self._rows.packed is not None

    def _transposed(self, view_of_values: Tensor) -> SparseMatrix:
        fields = {"_rows": self._columns, "_columns": self._rows, "_token": self._token}
        transposed = SparseMatrix(_values=view_of_values, **fields)
        object.__setattr__(transposed, "_watch", self._watch)
        return transposed

    def _follow(self, source: Tensor) -> None:
        watch = Watch(source)
        object.__setattr__(self, "_token", watch.new_token())
        object.__setattr__(self, "_watch", watch)

    def _move_to_source(self, source: Tensor) -> None:
        """For a new copy of a matrix, and the copy of its source."""
        values = take_apart(source)[1]
        self._fill(self._pattern, values.conj() if self._values.is_conj() else values)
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

    def _operands_for(self, values: Tensor, x: Tensor) -> tuple[Tensor, Orientation, Orientation]:
        """The values, the rows and the columns with which to multiply `x`."""
        matching = floating_like(values, x)
        if matching is values:
            return values, self._rows, self._columns
        return matching, self._rows.unpacked(), self._columns.unpacked()

    def _checked_values(self) -> Tensor:
        """The caller may have resized the values. Only the op of a product would notice that."""
        values = self._current_values()
        check_values("SparseMatrix", "values", self._rows.col, values)
        return values

    def _coalesced(self, widen: bool = False) -> tuple[Pattern, Tensor]:
        values = self._checked_values()
        if isinstance(self._rows, SortedOrientation):
            return self._pattern.in_row_major_order(), self._rows.in_csr_order(values)
        total = analyse_sum(self._pattern)
        return total.pattern, total.apply(widened(values) if widen else values)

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
        pattern, values = self._coalesced(widen=True)
        scaled = op(values, scalar)
        return assemble(
            pattern, scaled if values.dtype == self.dtype else rounded(scaled, self.dtype)
        )

    def _fill(self, sides: _Sides, values: Tensor, token: Tensor | None = None) -> None:
        object.__setattr__(self, "_token", token)
        object.__setattr__(self, "_values", values)
        object.__setattr__(self, "_rows", sides[0])
        object.__setattr__(self, "_columns", sides[1])


def assemble(pattern: _Sides, values: Tensor) -> SparseMatrix:
    return SparseMatrix(_values=values, _rows=pattern[0], _columns=pattern[1])


def check_values(op: str, name: str, col: Tensor, values: Tensor) -> None:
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


def _checked(pattern: _Sides, values: Tensor) -> SparseMatrix:
    check_values("SparseMatrix", "values", pattern[0].col, values)
    return assemble(pattern, values)
