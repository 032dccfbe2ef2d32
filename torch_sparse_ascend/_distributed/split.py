"""Runs a call on each rank's shards of its DTensors, derivatives included.

The labels of _core/axes.py say which axes can be split. Autograd sees plain tensors between the two
crossings of the boundary, so no formula has to know about shards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .._core.axes import Axes, AxesRule, Hook, Label, is_dtensor, whole
from .boundary import Boundary

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh


def call_on_shards(
    title: str, function: Callable[..., Any], rule: AxesRule, arguments: dict[str, Any]
) -> Any:
    """An argument may be a list of operands, and so may the result."""
    axes, result_axes = rule(arguments)
    operands: dict[str, tuple[Any, Axes]] = {}
    names = [name for name in axes if name in arguments] + [n for n in arguments if n not in axes]
    lists = [name for name in names if isinstance(arguments[name], (list, tuple))]
    for name in names:
        for j, item in enumerate(arguments[name] if name in lists else [arguments[name]]):
            operands[f"{name}[{j}]" if name in lists else name] = item, axes.get(name, whole)
    split = Split(title, operands)
    shards = dict(zip(operands, split.shards, strict=True))
    for name in lists:
        shards[name] = [shards.pop(f"{name}[{j}]") for j in range(len(arguments[name]))]
    result = function(**shards)
    if isinstance(result, Tensor):
        return split.join(result, result_axes)
    return [split.join(part, result_axes) for part in result]


Hook.call_on_shards = call_on_shards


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
