"""Runs a call on each rank's shards of its DTensors, derivatives included.

Every axis of an operand has a label, as in einsum. Work is independent along a labelled axis, so
each dimension of the mesh can split one label. Autograd then sees plain tensors between `to_local`
and `from_local`, and no formula has to know about shards.

torch.distributed.tensor takes half a second to import, so functions import it when they run. By
then whoever made the DTensors has paid for it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._versions import (
    HAS_SECOND_DERIVATIVES_OF_DTENSORS,
    as_size,
    check_dtensor_backward,
    is_in_forward_mode,
    is_under_torch_func,
    without_subclasses,
)

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import Placement

# A batch axis, which broadcasts, is numbered from the last one, -1. A named axis has one size in
# all operands. None is an axis that every rank needs whole.
Label = int | str | None
# The labels of a tensor with so many axes.
Axes = Callable[[int], tuple[Label, ...]]


def whole(rank: int) -> tuple[Label, ...]:
    return (None,) * rank


def batch_then(*own: Label) -> Axes:
    """[*, *own]"""
    return lambda rank: (*range(len(own) - rank, 0), *own) if rank >= len(own) else whole(rank)


def batch_after(count: int) -> Axes:
    """`count` whole axes, and then the batch."""
    return lambda rank: (*whole(min(count, rank)), *range(count - rank, 0))


def batch_around(axis: int) -> Axes:
    """One whole axis, which is given as a negative number, among batch axes."""
    return lambda rank: tuple(None if a == axis else a + int(a < axis) for a in range(-rank, 0))


def is_dtensor(value: Any) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "device_mesh")


def gathered(tensor: Any) -> Tensor:
    plain: Tensor = tensor.full_tensor() if is_dtensor(tensor) else tensor
    return plain


def is_transformed() -> bool:
    """`to_local` and `from_local` work under neither `torch.func` nor forward mode."""
    return is_under_torch_func() or is_in_forward_mode()


def needs_split(*arguments: Any) -> bool:
    """Under a transform it is left to the ops, which split below every level of it."""
    for argument in arguments:
        if type(argument) is not Tensor and is_dtensor(argument):
            return not is_transformed()
    return False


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
        # from_local's own reduction of a gradient has no derivative, but that of a move has.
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
        """Contiguous, since the strides of a short or empty shard do not tell the whole's."""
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
        (_version_counter(outer), outer._version, _version_counter(shard))
        for outer, shard in pairs
        if not outer.is_inference()
    ]

    def report(_: Tensor) -> None:
        written = [shard for outer, version, shard in watched if outer._version != version]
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
    """In place of `_report_writes`, which cannot be traced. Inductor drops a needless copy."""
    return shard.clone() if torch.compiler.is_compiling() and torch.is_grad_enabled() else shard


class Split:
    """How one call is spread over the mesh. `shards` holds this rank's operands, in their order.

    Where operands are sharded differently, the earliest one stays in place.
    """

    def __init__(self, op: str, operands: Mapping[str, tuple[Any, Axes]]) -> None:
        self.op = op
        self.tensors: dict[str, tuple[Any, tuple[Label, ...]]] = {
            name: (value, axes(value.dim()))
            for name, (value, axes) in operands.items()
            if isinstance(value, Tensor)
        }
        self.mesh = self._common_mesh()
        self.boundary = Boundary(self.mesh)
        self.labels = [self._label_in_place(dim) for dim in range(self.mesh.ndim)]
        for dim in range(self.mesh.ndim):
            if self.labels[dim] is None:
                self.labels[dim] = self._label_to_move_to(dim)
        self.sizes: dict[Label, int] = {
            label: self._size(label) for label in self.labels if label is not None
        }
        self.shards = [
            self._shard(*self.tensors[name]) if name in self.tensors else value
            for name, (value, _) in operands.items()
        ]

    def join(self, shard: Tensor, axes: Axes) -> Tensor:
        """The DTensor of a result. If it lacks a label that was split, it is a pending sum."""
        from torch.distributed.tensor import Replicate, Shard

        own = axes(shard.dim())
        shape = [self.sizes.get(label, size) for label, size in zip(own, shard.shape, strict=True)]
        # The terms of a sum get an axis: from_local would lose second derivatives of a Partial.
        summed = [
            d for d, label in enumerate(self.labels) if label is not None and label not in own
        ]
        placements = [
            Replicate()
            if label is None
            else Shard(summed.index(dim) if dim in summed else len(summed) + own.index(label))
            for dim, label in enumerate(self.labels)
        ]
        if not summed:
            return self.boundary.from_shard(shard, placements, shape)
        shape = [self.mesh.size(dim) for dim in summed] + shape
        terms = self.boundary.from_shard(shard[(None,) * len(summed)], placements, shape)
        return terms.sum(list(range(len(summed))))

    def _common_mesh(self) -> DeviceMesh:
        first = next(name for name, (tensor, _) in self.tensors.items() if is_dtensor(tensor))
        like = self.tensors[first][0]
        mesh: DeviceMesh = like.device_mesh
        check_member(self.op, mesh)
        for name, (tensor, _) in self.tensors.items():
            if is_dtensor(tensor) and tensor.device_mesh != mesh:
                raise ValueError(
                    f"{self.op}: {name} is on {tensor.device_mesh} but {first} is on "
                    f"{mesh}; they must be on one mesh"
                )
            if tensor.dim() > 0 and tensor.device != like.device:
                raise ValueError(
                    f"{self.op}: {name} is on {tensor.device} but {first} is on {like.device}; "
                    "they must be on one device"
                )
        return mesh

    def _sharded_along(self, dim: int) -> list[tuple[Any, tuple[Label, ...]]]:
        return [
            (tensor, own)
            for tensor, own in self.tensors.values()
            if is_dtensor(tensor) and tensor.placements[dim].is_shard()
        ]

    def _label_in_place(self, dim: int) -> Label:
        for tensor, own in self._sharded_along(dim):
            axis: int = tensor.placements[dim].dim
            if own[axis] is not None and tensor.shape[axis] == self._size(own[axis]):
                return own[axis]
        return None

    def _label_to_move_to(self, dim: int) -> Label:
        """An operand that is sharded along a whole axis is cut along its longest other one."""
        for tensor, own in self._sharded_along(dim):
            best, longest = None, 1
            for label, size in zip(own, tensor.shape, strict=True):
                for other, taken in enumerate(self.labels):
                    size = size // self.mesh.size(other) if taken == label else size
                if label is not None and size > longest:
                    best, longest = label, size
            if best is not None:
                return best
        return None

    def _size(self, label: Label) -> int:
        """Checked here, because on the shards a mismatch might show on some ranks only."""
        sizes: list[tuple[str, int]] = [
            (name, tensor.shape[own.index(label)])
            for name, (tensor, own) in self.tensors.items()
            if label in own
        ]
        if isinstance(label, int):
            sizes = [(name, size) for name, size in sizes if size != 1] or sizes
        first, expected = sizes[0]
        for name, size in sizes:
            if size != expected:
                raise ValueError(
                    f"{self.op}: {name} has shape {list(self.tensors[name][0].shape)} but {first} "
                    f"has {list(self.tensors[first][0].shape)}; along the sharded axis, {name} "
                    f"must have size {expected}{' or 1' if isinstance(label, int) else ''}"
                )
        return expected

    def _shard(self, tensor: Tensor, own: tuple[Label, ...]) -> Tensor:
        from torch.distributed.tensor import Replicate, Shard

        cut = {
            label: axis
            for axis, label in enumerate(own)
            if label in self.sizes and tensor.shape[axis] == self.sizes[label]
        }
        placements = [Shard(cut[label]) if label in cut else Replicate() for label in self.labels]
        is_split = [label is not None for label in self.labels]
        return self.boundary.to_shard(tensor, placements, is_split)


def check_member(op: str, mesh: DeviceMesh) -> None:
    if mesh.get_coordinate() is None:
        raise ValueError(f"{op}: this rank is not in {mesh}; only the mesh's ranks may call it")
