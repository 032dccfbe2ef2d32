"""Declares an op: everything that torch needs to know of it, besides its schema and its kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import DispatchKey, DispatchKeySet, Tensor

from .arguments import check_tensor
from .autograd import Derivatives, register_derivatives
from .axes import AxesRule, on_shards
from .native import library, op_name
from .torch_private import Op, argument_names, exclude_keys

# Takes the op, its arguments by name and the mapped axis of each. Gives the result and its axis.
VmapRule = Callable[[Op, dict[str, Any], dict[str, Any]], tuple[Any, int]]
# Takes the op, the dtype of the region and the arguments by name. It runs with autocast off.
AutocastRule = Callable[[Op, torch.dtype, dict[str, Any]], Any]


class Declaration(NamedTuple):
    op: Op
    derivatives: type[Derivatives] | None
    vmap: VmapRule | None
    autocast: AutocastRule | None  # None leaves the dtypes alone
    axes: AxesRule | None
    title: str  # what errors call it

    def by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Arguments that were left at their defaults are missing."""
        return dict(zip(argument_names(self.op), args, strict=False)) | kwargs

    def call_on_shards(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        assert self.axes is not None
        return on_shards(self.title, self.op, self.axes, **self.by_name(args, kwargs))

    def call_mapped(self, _: Any, mapped: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        assert self.vmap is not None
        return self.vmap(self.op, self.by_name(args, kwargs), self.by_name(mapped, {}))

    def call_in_region(self, key: DispatchKey, /, *args: Any, **kwargs: Any) -> Any:
        assert self.autocast is not None
        first = args[0][0] if isinstance(args[0], list) else args[0]
        with exclude_keys(DispatchKeySet(key)):
            region = torch.get_autocast_dtype(first.device.type)
            return self.autocast(self.op, region, self.by_name(args, kwargs))

    def refuse_sparse(self, *args: Any, **kwargs: Any) -> None:
        """Names the argument, where torch would list its dispatch keys."""
        for name, value in self.by_name(args, kwargs).items():
            if isinstance(value, Tensor):
                check_tensor(self.title, name, value)


DECLARATIONS: dict[str, Declaration] = {}


def declare(
    op: Op,
    *,
    derivatives: type[Derivatives] | None,
    vmap: VmapRule | None,
    autocast: AutocastRule | None,
    axes: AxesRule | None,
    title: str = "",
) -> None:
    """No rule has a default, so that each op says when it has none."""
    name = op_name(op)
    it = DECLARATIONS[name] = Declaration(op, derivatives, vmap, autocast, axes, title or name)
    if derivatives:
        register_derivatives(op, derivatives, it.call_on_shards)
    if vmap:
        torch.library.register_vmap(op, it.call_mapped, lib=library)
    for device in "CPU", "CUDA", "PrivateUse1":
        # `torch.library.register_autocast` refuses keywords, and ignores the dtype of the region.
        if autocast:
            key = getattr(DispatchKey, f"Autocast{device}")
            library.impl(op, partial(it.call_in_region, key), f"Autocast{device}")
        if derivatives and not name.startswith("_"):
            library.impl(op, it.refuse_sparse, f"Sparse{device}")
            library.impl(op, it.refuse_sparse, f"SparseCsr{device}")


def declare_without_rules(*ops: Op) -> None:
    """For ops that see only indices, that others call from within, or that are made of others."""
    for op in ops:
        declare(op, derivatives=None, vmap=None, autocast=None, axes=None)
