"""A sparse matrix that is spread over ranks by rows."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._core.axes import is_dtensor
from .._core.dtypes import HALF_TYPES, floating_like, product_dtype
from .._core.modes import is_transformed, outside_inference_mode
from .._core.saving import Saved, public_class
from .._core.torch_private import as_size
from .._sparse.construction import check_range, check_size
from .._sparse.functions import spmm, spmv
from .._sparse.matrix import SparseMatrix
from .._sparse.sources import check_matrix, from_array
from .agreement import agreement
from .boundary import Boundary
from .halo import Halo, exchange, find_halo, find_needed, renumber, shard_range
from .split import check_member

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

# Given this rank's rows and the number of columns: global rows, global columns and values.
_Entries = Callable[[range, int], tuple[Tensor, Tensor, Tensor]]

# torch.compile copies a matrix's fields into its graph, and in older releases cannot do so with a
# mesh. So the field is a key to this table, which equal meshes share.
_MESHES: dict[str, DeviceMesh] = {}
# Elsewhere index_add uses atomics, so its last bits would change from run to run.
_DEVICES_THAT_ADD_IN_ORDER = ("cpu",)


# torch.compile can trace `@` on an object only if that is a frozen dataclass.
@public_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RowShardedMatrix(Saved):
    """A sparse matrix of which each rank holds one block of rows, for products with DTensors.

    All ranks of a mesh build it together, by `from_block`, `from_csr` or `from_coo`. Rows are cut
    along one dimension of the mesh, and replicated along any others. In the examples of this class,
    `mesh` is `init_device_mesh("cpu", (1,))`, so that one rank has all the rows.

    Example:
        >>> tsa.RowShardedMatrix.from_block(torch.eye(3), (3, 3), mesh).shape
        torch.Size([3, 3])
    """

    _block: SparseMatrix
    _halo: Halo
    _needed: Tensor  # the global columns of the entries received
    _size: tuple[int, int]
    _mesh_key: str
    _mesh_dim: int
    _is_transposed: bool = False

    @staticmethod
    def local_rows(rows: int, mesh: DeviceMesh, *, mesh_dim: int | str = 0) -> range:
        """The rows that this rank holds. They are those that a `Shard(0)` would give it.

        Args:
            rows: How many the whole matrix has.
            mesh: The ranks that share it.
            mesh_dim: The dimension of the mesh along which the rows are cut.

        Raises:
            ValueError: If this rank is not in the mesh, or the mesh has no such dimension.

        Example:
            >>> tsa.RowShardedMatrix.local_rows(10, mesh)
            range(0, 10)
        """
        check_member("RowShardedMatrix", mesh)
        dim = _mesh_index(mesh, mesh_dim)
        return shard_range(rows, mesh.get_local_rank(dim), mesh.size(dim))

    @staticmethod
    def from_block(
        block: Any, size: Sequence[int], mesh: DeviceMesh, *, mesh_dim: int | str = 0
    ) -> RowShardedMatrix:
        """Builds the matrix from each rank's rows, with all of their columns.

        Args:
            block: A torch, SciPy or NumPy matrix. Its values are copied, in row-major order.
            size: `(rows, columns)` of the whole matrix.
            mesh: The ranks that build it together.
            mesh_dim: The dimension of the mesh along which the rows are cut.

        Returns:
            This rank's handle of the matrix.

        Raises:
            ValueError: On every rank, if one rank's input is malformed or the ranks disagree.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.values
            tensor([1., 2., 4.])
        """
        return _build(lambda *shape: _block_entries(block, *shape), size, mesh, mesh_dim)

    @staticmethod
    def from_csr(
        crow: Tensor,
        col: Tensor,
        values: Tensor,
        size: Sequence[int],
        mesh: DeviceMesh,
        *,
        mesh_dim: int | str = 0,
    ) -> RowShardedMatrix:
        """Builds the matrix from the CSR arrays of each rank's rows.

        Args:
            crow: Where each of this rank's rows starts, from 0.
            col: `[nnz]`, the global column of each entry.
            values: `[nnz]`. They are not copied: each product reads them, and gradients reach them.
            size: `(rows, columns)` of the whole matrix.
            mesh: The ranks that build it together.
            mesh_dim: The dimension of the mesh along which the rows are cut.

        Returns:
            This rank's handle of the matrix.

        Raises:
            ValueError: On every rank, if one rank's input is malformed or the ranks disagree.

        Example:
            >>> crow, col = torch.tensor([0, 1, 2]), torch.tensor([1, 0])
            >>> tsa.RowShardedMatrix.from_csr(crow, col, torch.ones(2), (2, 2), mesh).indices()
            tensor([[0, 1],
                    [1, 0]])
        """

        def entries(rows: range, _: int) -> tuple[Tensor, Tensor, Tensor]:
            _check_indices(crow=crow, col=col)
            lengths = crow.cpu().long().diff()
            if len(crow) != len(rows) + 1:
                raise ValueError(
                    f"crow has {len(crow)} entries; for rows [{rows.start}, {rows.stop}) it must "
                    f"have {len(rows) + 1}"
                )
            if crow[0] != 0 or crow[-1] != len(col) or (lengths < 0).any():
                raise ValueError(
                    f"crow runs from {crow[0]} to {crow[-1]}; it must rise from 0 to {len(col)}, "
                    "the length of col, and never fall"
                )
            return torch.repeat_interleave(lengths) + rows.start, col, values

        return _build(entries, size, mesh, mesh_dim)

    @staticmethod
    def from_coo(
        row: Tensor,
        col: Tensor,
        values: Tensor,
        size: Sequence[int],
        mesh: DeviceMesh,
        *,
        mesh_dim: int | str = 0,
    ) -> RowShardedMatrix:
        """Builds the matrix from the entries in each rank's rows, in any order. Repeats add.

        Args:
            row: `[nnz]`, the global row of each entry.
            col: `[nnz]`, its global column.
            values: `[nnz]`. They are not copied: each product reads them, and gradients reach them.
            size: `(rows, columns)` of the whole matrix.
            mesh: The ranks that build it together.
            mesh_dim: The dimension of the mesh along which the rows are cut.

        Returns:
            This rank's handle of the matrix.

        Raises:
            ValueError: On every rank, if one rank's input is malformed or the ranks disagree.

        Example:
            >>> row = torch.tensor([1, 0])
            >>> tsa.RowShardedMatrix.from_coo(row, row, torch.ones(2), (2, 2), mesh).shape
            torch.Size([2, 2])
        """
        return _build(lambda *_: (row, col, values), size, mesh, mesh_dim)

    @property
    def shape(self) -> torch.Size:
        """`[rows, columns]` of the whole matrix.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.shape
            torch.Size([2, 2])
        """
        return as_size(self._size[::-1] if self._is_transposed else self._size)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.dtype
            torch.float32
        """
        return self._block.dtype

    @property
    def device_mesh(self) -> DeviceMesh:
        """The mesh that the matrix was built on.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.device_mesh == mesh
            True
        """
        return self._mesh

    @property
    def values(self) -> Tensor:
        """This rank's values, as a plain tensor in entry order. A packed matrix gives a copy.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.values
            tensor([1., 2., 4.])
        """
        return self._block.values

    def indices(self) -> Tensor:
        """The global row and column of each of this rank's entries.

        Returns:
            An int64 tensor, `[2, len(values)]`.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.indices()
            tensor([[0, 0, 1],
                    [0, 1, 1]])
        """
        rows, own = (self.local_rows(n, self._mesh, mesh_dim=self._mesh_dim) for n in self._size)
        below, above = self._needed.split(self._halo.columns[::2])
        columns = torch.cat([below, torch.arange(own.start, own.stop, device=below.device), above])
        row, col = self._block.indices()
        both = torch.stack([row + rows.start, columns[col]])
        return both.flip(0) if self._is_transposed else both

    @property
    def traffic(self) -> tuple[int, int]:
        """How many entries this rank sends and receives in a product with one vector.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.traffic
            (0, 0)
        """
        sent, received = sum(self._halo.sent_counts), sum(self._halo.received_counts)
        return (received, sent) if self._is_transposed else (sent, received)

    @property
    def T(self) -> RowShardedMatrix:
        """The transpose, at no cost. Each rank keeps its entries.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.T.indices()[0]
            tensor([0, 1, 1])
        """
        return self._with(self._block, not self._is_transposed)

    def with_values(self, values: Tensor) -> RowShardedMatrix:
        """The same pattern with other values. In eager mode, all ranks check them together.

        Args:
            values: A plain tensor with one value for each entry of this rank.

        Returns:
            A matrix that reads `values` at each product, and passes gradients to them.

        Raises:
            ValueError: On every rank, if one's values do not fit or the ranks' dtypes differ.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.with_values(torch.ones(3)).values
            tensor([1., 1., 1.])
        """
        if torch.compiler.is_compiling():
            _check_values(values, self._block.nnz, self._mesh)
        else:
            with agreement(self._mesh) as (of_matrix, _):
                _check_values(values, self._block.nnz, self._mesh)
                of_matrix |= _facts(values)
        return self._with(self._block.with_values(values), self._is_transposed)

    def packed(self) -> RowShardedMatrix:
        """A snapshot, laid out for the fastest products with a constant matrix.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> A.packed().values
            tensor([1., 2., 4.])
        """
        return self._with(self._block.packed(), self._is_transposed)

    def __matmul__(self, x: Tensor) -> Tensor:
        """`A @ x`, which all ranks call together. They exchange only the entries that they need.

        Args:
            x: A DTensor on the matrix's mesh, `[k]` or `[*, k, n]`, best sharded along `k`.

        Returns:
            A DTensor that is sharded along its rows.

        Raises:
            ValueError: If the shape or the mesh of `x` does not fit.
            TypeError: If `x` is a plain tensor, or has another dtype.

        Example:
            >>> A = tsa.RowShardedMatrix.from_block(torch.tensor([[1.0, 2], [0, 4]]), (2, 2), mesh)
            >>> from torch.distributed.tensor import Shard, distribute_tensor
            >>> (A @ distribute_tensor(torch.ones(2), mesh, [Shard(0)])).full_tensor()
            tensor([3., 4.])
        """
        from torch.distributed.tensor import Replicate, Shard

        if not isinstance(x, Tensor):
            return NotImplemented
        self._check_operand(x)
        mesh, axis = self._mesh, max(x.dim() - 2, 0)
        # The other mesh dimensions may go on splitting the columns or the batch of x.
        placements = [
            placement if placement.is_shard() and not placement.is_shard(axis) else Replicate()
            for placement in x.placements  # type: ignore[attr-defined]
        ]
        shares_values = [p.is_shard() and d != self._mesh_dim for d, p in enumerate(placements)]
        placements[self._mesh_dim] = Shard(axis)
        boundary = Boundary(mesh)
        shard = boundary.to_shard(x, placements, [False] * mesh.ndim)
        block = self._block
        if any(shares_values) and block._values.requires_grad:
            replicas = [Replicate()] * mesh.ndim
            block = block.with_values(boundary.to_shard(block.values, replicas, shares_values))

        multiply = self._multiply_transposed if self._is_transposed else self._multiply
        shape = [self.shape[0] if a == axis else size for a, size in enumerate(x.shape)]
        return boundary.from_shard(multiply(block, shard, axis), placements, shape)

    def __repr__(self) -> str:
        return (
            f"RowShardedMatrix(shape={tuple(self.shape)}, local entries={self._block.nnz}, "
            f"dtype={self.dtype}, device_mesh={self._mesh})"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> RowShardedMatrix:
        return self._with(copy.deepcopy(self._block, memo), self._is_transposed)

    def __copy__(self) -> RowShardedMatrix:
        return self._with(self._block, self._is_transposed)

    def _stored(self) -> dict[str, Any]:
        """This rank's entries. All ranks load together, as they built the matrix."""
        row, col = self._with(self._block, False).indices()
        return {
            "row": row,
            "col": col,
            "values": self.values,
            "size": self._size,
            "mesh": self._mesh,
            "mesh_dim": self._mesh_dim,
            "transposed": self._is_transposed,
            "packed": self._block._is_packed,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        arguments = (state[name] for name in ("row", "col", "values", "size", "mesh"))
        matrix = self.from_coo(*arguments, mesh_dim=state["mesh_dim"])
        matrix = matrix.packed() if state["packed"] else matrix
        vars(self).update(vars(matrix.T if state["transposed"] else matrix))

    @property
    def _mesh(self) -> DeviceMesh:
        return _MESHES[self._mesh_key]

    def _with(self, block: SparseMatrix, is_transposed: bool) -> RowShardedMatrix:
        shared = self._halo, self._needed, self._size, self._mesh_key, self._mesh_dim
        return RowShardedMatrix(block, *shared, is_transposed)

    def _check_operand(self, x: Any) -> None:
        """Only what all ranks know, so that they raise together and before any exchange."""
        op = "RowShardedMatrix product"
        if is_transformed():
            raise NotImplementedError(f"{op}: torch.func and forward mode are not supported")
        if not is_dtensor(x):
            raise TypeError(f"{op}: x is a plain tensor; it must be a DTensor on {self._mesh}")
        if x.device_mesh != self._mesh:
            raise ValueError(f"{op}: x is on {x.device_mesh}; it must be on {self._mesh}")
        if x.dim() == 0 or x.shape[max(x.dim() - 2, 0)] != self.shape[1]:
            raise ValueError(
                f"{op}: x has shape {list(x.shape)}; it must be [{self.shape[1]}] or "
                f"[*, {self.shape[1]}, n]. For uneven shards, give DTensor.from_local the shape"
            )
        if product_dtype(x) != product_dtype(floating_like(self._block._values[:0], x)):
            raise TypeError(f"{op}: x has dtype {x.dtype}; it must have the matrix's, {self.dtype}")

    def _multiply(self, block: SparseMatrix, x: Tensor, axis: int) -> Tensor:
        halo = self._halo
        outgoing = halo.picks.with_values(x.new_ones(halo.picks.nnz)) @ x
        incoming = self._exchange(outgoing, axis, halo.received_counts, halo.sent_counts)
        below, above = incoming.split(halo.columns[::2], axis)
        return block @ torch.cat([below, x, above], axis)

    def _multiply_transposed(self, block: SparseMatrix, x: Tensor, axis: int) -> Tensor:
        halo, dtype = self._halo, product_dtype(x)
        # The sums over ranks are in float32, so that a half type is rounded only once.
        wide = torch.float32 if dtype in HALF_TYPES else None
        sums = (spmv if x.dim() == 1 else spmm)(block, x, transpose=True, out_dtype=wide)
        parts: Sequence[Tensor] = sums.split(halo.columns, axis)
        below, own, above = parts
        outgoing = torch.cat([below, above], axis)
        incoming = self._exchange(outgoing, axis, halo.sent_counts, halo.received_counts)
        if x.device.type in _DEVICES_THAT_ADD_IN_ORDER:
            # This saves a pass over the shard.
            return own.index_add(axis, halo.picks._rows.col, incoming).to(dtype)
        with torch.autocast(x.device.type, enabled=False):
            returned = halo.picks.with_values(sums.new_ones(halo.picks.nnz)).T @ incoming
        return (own + returned).to(dtype)

    def _exchange(
        self, outgoing: Tensor, axis: int, received: Sequence[int], sent: Sequence[int]
    ) -> Tensor:
        rows = exchange(outgoing.movedim(axis, 0), received, sent, self._mesh, self._mesh_dim)
        return rows.movedim(0, axis)


def _mesh_index(mesh: DeviceMesh, mesh_dim: int | str) -> int:
    names = mesh.mesh_dim_names or ()
    if isinstance(mesh_dim, int) and -mesh.ndim <= mesh_dim < mesh.ndim:
        return mesh_dim % mesh.ndim
    if mesh_dim not in names:
        raise ValueError(f"mesh_dim is {mesh_dim!r}; {mesh} has no such dimension")
    return names.index(mesh_dim)


def _check_indices(**given: Any) -> None:
    for name, indices in given.items():
        is_plain = isinstance(indices, Tensor) and not is_dtensor(indices)
        if not is_plain or indices.dtype not in (torch.int32, torch.int64):
            kind = indices.dtype if is_plain else f"a {type(indices).__name__}"
            raise TypeError(f"{name} is {kind}; it must be a plain int32 or int64 tensor")
        if indices.dim() != 1:
            raise ValueError(f"{name} has shape {list(indices.shape)}; it must be 1-D")


def _check_values(values: Any, count: int, mesh: DeviceMesh) -> None:
    if not isinstance(values, Tensor) or is_dtensor(values):
        raise TypeError(f"values is a {type(values).__name__}; it must be a plain tensor")
    if values.shape != (count,):
        raise ValueError(
            f"values has shape {list(values.shape)}; it must be [{count}], one value for each "
            "entry of this rank"
        )
    if values.device.type != mesh.device_type:
        raise ValueError(f"values is on {values.device}; it must be on {mesh.device_type}")


def _facts(values: Tensor) -> dict[str, Any]:
    """A rank that differed in these would leave the others waiting in an exchange."""
    return {"the dtype": values.dtype, "values.requires_grad": values.requires_grad}


def _block_entries(block: Any, rows: range, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    block = from_array(block) if hasattr(block, "__array_interface__") else block
    if (not isinstance(block, Tensor) and not hasattr(block, "tocoo")) or is_dtensor(block):
        raise TypeError(
            f"block is a {type(block).__name__}; it must be a plain torch tensor, a SciPy sparse "
            "matrix or a NumPy array"
        )
    if tuple(block.shape) != (len(rows), columns):
        raise ValueError(
            f"block has shape {list(block.shape)}; for rows [{rows.start}, {rows.stop}) it must be "
            f"[{len(rows)}, {columns}]"
        )
    if isinstance(block, Tensor):
        check_matrix("block", block)
        unique = block.to_sparse_coo().coalesce()
        (row, col), values = unique.indices(), unique.values().clone()
    else:
        unique = block.tocoo(copy=True)
        unique.sum_duplicates()
        row, col, values = map(torch.as_tensor, (unique.row, unique.col, unique.data))
    return row.long() + rows.start, col, values


@outside_inference_mode()
def _build(
    entries: _Entries, size: Sequence[int], mesh: DeviceMesh, mesh_dim: int | str
) -> RowShardedMatrix:
    """Nothing here has an entry for each global row or column."""
    check_member("RowShardedMatrix", mesh)
    with agreement(mesh) as (of_matrix, of_block):
        of_matrix["mesh_dim"] = dim = _mesh_index(mesh, mesh_dim)
        place = mesh.get_local_rank(dim), mesh.size(dim)
        of_matrix["size"] = size = check_size(size)
        rows, own = (shard_range(n, *place) for n in size)
        row, col, values = entries(rows, size[1])
        _check_indices(row=row, col=col)
        row, col = row.cpu().long(), col.cpu().long()
        check_range("row", row, rows)
        check_range("col", col, range(size[1]))
        _check_values(values, len(col), mesh)
        of_matrix |= _facts(values)
        of_block["the number of entries in the block"] = len(col)

        needed, counts = find_needed(col, size[1], *place)
        indices = (i.to(values.device) for i in (row - rows.start, renumber(col, needed, own)))
        block = SparseMatrix.from_coo(*indices, values, (len(rows), len(own) + len(needed)))  # type: ignore[call-arg, arg-type]
    halo = find_halo(needed, counts, own, mesh, dim)
    key = f"{mesh} {mesh.mesh.tolist()}"
    _MESHES[key] = mesh
    return RowShardedMatrix(block, halo, needed.to(values.device), size, key, dim)
