"""Takes DTensors to this rank's shards and back, in a way that has right derivatives.

torch.distributed.tensor takes half a second to import, so functions import it when they run. By
then whoever made the DTensors has paid for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._core.axes import is_dtensor
from .._core.torch_private import (
    HAS_SECOND_DERIVATIVES_OF_DTENSORS,
    as_size,
    check_dtensor_backward,
    version_of,
    without_subclasses,
)

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import Placement


class Boundary:
    """Takes the operands of one call to this rank's shards, and its results back."""

    def __init__(self, mesh: DeviceMesh) -> None:
        self.mesh = mesh
        self.crossings: list[tuple[Tensor, Tensor]] = []

    def to_shard(
        self, tensor: Any, placements: Sequence[Placement], is_split: Sequence[bool]
    ) -> Tensor:
        """A plain tensor counts as replicated.

        Along the mesh dimensions that split the work, a replica gets only a part of the gradient.
        """
        from torch.distributed.tensor import DTensor, Partial, Replicate

        if tensor.requires_grad and not torch.is_grad_enabled():
            tensor = tensor.detach()
        shard: Tensor = tensor
        is_plain = not is_dtensor(tensor)
        if is_plain:
            is_whole = all(placement.is_replicate() for placement in placements)
            if is_whole and not (tensor.requires_grad and any(is_split)):
                return shard
            tensor = DTensor.from_local(tensor, self.mesh, [Replicate()] * self.mesh.ndim)
        gradient = tuple(
            Partial() if splits and placement.is_replicate() else placement
            for placement, splits in zip(placements, is_split, strict=True)
        )
        pairs = zip(tensor.placements, gradient, strict=True)
        are_both_sums = any(given.is_partial() and part.is_partial() for given, part in pairs)
        # from_local reduces a gradient in a way that has no derivative of its own. A redistribution
        # that moves nothing does the reduction first, in a way that has one.
        needs_move = is_plain and HAS_SECOND_DERIVATIVES_OF_DTENSORS
        if needs_move or tuple(tensor.placements) != tuple(placements):
            tensor = tensor.redistribute(self.mesh, placements)
        if are_both_sums:
            # Going back through the move above, older releases of torch take each rank's term for
            # the whole gradient. This move changes nothing, but its backward pass adds them first.
            tensor = tensor.redistribute(self.mesh, placements)
        shard = tensor.to_local(grad_placements=gradient)
        self.crossings.append((tensor, shard))
        return _shielded(shard)

    def from_shard(
        self, shard: Tensor, placements: Sequence[Placement], shape: Sequence[int]
    ) -> Tensor:
        """The result is contiguous, as a short or empty shard does not show the whole's strides."""
        from torch.distributed.tensor import DTensor

        strides, step = [], 1
        for size in reversed(shape):
            strides.append(step)
            step = step * max(size, 1)
        shard = _shielded(shard.contiguous())
        joined = DTensor.from_local(
            shard, self.mesh, placements, shape=as_size(tuple(shape)), stride=tuple(strides[::-1])
        )
        if shard.requires_grad:
            if HAS_SECOND_DERIVATIVES_OF_DTENSORS:
                # As above, this moves a gradient to the placements in a way that has a derivative.
                joined = joined.redistribute(self.mesh, placements)
            if not torch.compiler.is_compiling():
                shard.register_hook(lambda _: check_dtensor_backward())
                _report_writes(shard, [*self.crossings, (joined, shard)])
        return joined


def _report_writes(result: Tensor, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Passes writes to each DTensor on to its shard's version, before the result's backward pass.

    torch does not, so autograd would use an overwritten shard without its usual error.
    """
    watched = [
        (_version_counter(outer), version_of(outer), _version_counter(shard))
        for outer, shard in pairs
        if not outer.is_inference()
    ]

    def report(_: Tensor) -> None:
        written = [shard for outer, version, shard in watched if version_of(outer) != version]
        torch.autograd.graph.increment_version(written)

    result.register_hook(report)


def _version_counter(tensor: Tensor) -> Tensor:
    """Shares the tensor's version, but keeps none of its memory alive."""
    with without_subclasses():
        counter = tensor.detach()
    # Detached like that, a wrapper such as DTensor has no memory.
    if type(tensor) is Tensor:
        counter.data = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return counter


def _shielded(shard: Tensor) -> Tensor:
    """A graph cannot hold `_report_writes`, so there a copy keeps later writes from the shard."""
    return shard.clone() if torch.compiler.is_compiling() and torch.is_grad_enabled() else shard
