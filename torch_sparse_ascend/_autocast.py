"""Autocast rules. `torch.library.register_autocast` refuses keywords and ignores the region."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor

from ._native import library
from ._versions import Op, exclude_keys

HALF_TYPES = (torch.float16, torch.bfloat16)
_ELIGIBLE = (torch.float32, *HALF_TYPES)


def _is_autocast(tensor: Tensor) -> bool:
    # Asking for the device's name takes longer than all the rest.
    device = "cpu" if tensor.is_cpu else tensor.device.type
    return device != "meta" and tensor.dtype in _ELIGIBLE and torch.is_autocast_enabled(device)


def product_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which a product would take this operand, in the current region."""
    return torch.get_autocast_dtype(tensor.device.type) if _is_autocast(tensor) else tensor.dtype


def solve_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float32 if _is_autocast(tensor) else tensor.dtype


def widened(tensor: Tensor) -> Tensor:
    """The tensor in the type that it computes in."""
    return tensor.float() if tensor.dtype in HALF_TYPES else tensor


def cast(argument: Any, dtype: torch.dtype) -> Any:
    if isinstance(argument, list):
        return [cast(item, dtype) for item in argument]
    is_cast = (
        isinstance(argument, Tensor) and argument.dtype != dtype and argument.dtype in _ELIGIBLE
    )
    return argument.to(dtype) if is_cast else argument


def register_autocast(op: Op, rule: Callable[..., Any]) -> None:
    """`rule(op, region_dtype, *args, **kwargs)` runs with autocast off."""

    def call(key: DispatchKey, /, *args: Any, **kwargs: Any) -> Any:
        with exclude_keys(DispatchKeySet(key)):
            first = args[0][0] if isinstance(args[0], list) else args[0]
            return rule(op, torch.get_autocast_dtype(first.device.type), *args, **kwargs)

    for name in ("AutocastCPU", "AutocastCUDA", "AutocastPrivateUse1"):
        library.impl(op, partial(call, getattr(DispatchKey, name)), name)


def follow_region(op: Op, region: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    return op(*(cast(argument, region) for argument in args), **kwargs)


def promote_halves(op: Op, region: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    return follow_region(op, torch.float32, *args, **kwargs)
