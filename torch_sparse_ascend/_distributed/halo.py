"""What the ranks of a RowShardedMatrix settle once: who needs which entries of x."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .._core.torch_private import all_to_all
from .._sparse.matrix import SparseMatrix

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh


class Halo(NamedTuple):
    """The entries of x that cross ranks in `A @ x`. `A.T @ x` sends sums back the same way.

    A block's columns are those received from lower ranks, its own, and those from higher ranks.
    """

    # A row for each entry sent, by receiving rank, with a 1 at its place in this rank's shard of x.
    # Unlike index_add, its transpose adds in a fixed order on every device.
    picks: SparseMatrix
    sent_counts: tuple[int, ...]
    received_counts: tuple[int, ...]
    columns: tuple[int, int, int]


def shard_range(size: int, rank: int, ranks: int) -> range:
    """As `Shard` cuts an axis: equal chunks, of which the last ones may be short or empty."""
    chunk = -(-size // ranks)
    return range(min(rank * chunk, size), min((rank + 1) * chunk, size))


def find_needed(col: Tensor, columns: int, rank: int, ranks: int) -> tuple[Tensor, Tensor]:
    """The other ranks' entries of x that a block reads, sorted, and how many each rank holds."""
    own = shard_range(columns, rank, ranks)
    needed = col[(col < own.start) | (col >= own.stop)].unique()
    owners = needed // max(len(shard_range(columns, 0, ranks)), 1)
    return needed, owners.bincount(minlength=ranks)


def renumber(col: Tensor, needed: Tensor, own: range) -> Tensor:
    """Global columns as the block's, which keep their order."""
    return torch.searchsorted(needed, col.contiguous()) + (col - own.start).clamp(0, len(own))


class _AllToAll(torch.autograd.Function):
    """Before torch 2.11 the collective has no derivative of its own, and drops the gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, received: list[int], sent: list[int], group: str) -> Tensor:
        ctx.way_back = sent, received, group
        return all_to_all(rows.contiguous(), received, sent, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _AllToAll.apply(grad, *ctx.way_back), None, None, None


def exchange(
    tensor: Tensor, received: Sequence[int], sent: Sequence[int], mesh: DeviceMesh, dim: int
) -> Tensor:
    """An all-to-all of rows, with gradients."""
    if tensor.is_complex():
        pairs = torch.view_as_real(tensor.resolve_conj())
        return torch.view_as_complex(exchange(pairs, received, sent, mesh, dim))
    # Under dynamic shapes, dim arrives as a symbol.
    group = mesh.get_group(int(dim)).group_name
    return _AllToAll.apply(tensor, list(received), list(sent), group)


def find_halo(needed: Tensor, counts: Tensor, own: range, mesh: DeviceMesh, dim: int) -> Halo:
    """Each rank tells the owners what it needs, and learns nothing about the rest."""
    ones, received = [1] * mesh.size(dim), counts.tolist()
    sent = exchange(counts.to(mesh.device_type), ones, ones, mesh, dim).tolist()
    requested = exchange(needed.to(mesh.device_type), sent, received, mesh, dim)
    below = int((needed < own.start).sum())
    columns = below, len(own), len(needed) - below
    starts = torch.arange(len(requested) + 1, device=requested.device)
    ones_sent = torch.ones(len(requested), device=requested.device)
    picks = SparseMatrix.from_csr(
        starts, requested - own.start, ones_sent, (len(requested), len(own))
    )
    return Halo(picks, tuple(sent), tuple(received), columns)
