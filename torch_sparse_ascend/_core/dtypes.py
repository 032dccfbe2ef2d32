"""The dtype that a call computes in and returns, with and without autocast."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .torch_private import Op

HALF_TYPES = (torch.float16, torch.bfloat16)
_AUTOCAST_TYPES = (torch.float32, *HALF_TYPES)


def is_floating(tensor: Tensor) -> bool:
    """Real or complex."""
    return tensor.is_floating_point() or tensor.is_complex()


def floating_like(values: Tensor, other: Tensor) -> Tensor:
    """Integer and bool values of a matrix take the dtype of a floating operand."""
    if values.dtype == other.dtype or is_floating(values) or not is_floating(other):
        return values
    return values.to(other.dtype)


def widened(tensor: Tensor) -> Tensor:
    """The tensor in the type that it computes in."""
    return tensor.float() if tensor.dtype in HALF_TYPES else tensor


def rounded(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """As `to`, which takes a microsecond even when it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def rounding_once(steps: Callable[..., Tensor], dtype: torch.dtype, *operands: Tensor) -> Tensor:
    """Runs several steps on half types in float32, and rounds only their result, to `dtype`."""
    return rounded(steps(*[widened(operand) for operand in operands]), dtype)


def is_autocast(tensor: Tensor) -> bool:
    # Building a device object takes longer than all the rest, so the usual case avoids it.
    device = "cpu" if tensor.is_cpu else tensor.device.type
    is_eligible = device != "meta" and tensor.dtype in _AUTOCAST_TYPES
    return is_eligible and torch.is_autocast_enabled(device)


def product_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which a product would take this operand, in the current autocast region."""
    return torch.get_autocast_dtype(tensor.device.type) if is_autocast(tensor) else tensor.dtype


def solve_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float32 if is_autocast(tensor) else tensor.dtype


def cast(argument: Any, dtype: torch.dtype) -> Any:
    """Converts what autocast would convert, and leaves any other argument alone."""
    if isinstance(argument, list):
        return [cast(item, dtype) for item in argument]
    is_eligible = isinstance(argument, Tensor) and argument.dtype in _AUTOCAST_TYPES
    return rounded(argument, dtype) if is_eligible else argument


def follow_region(op: Op, region: torch.dtype, given: dict[str, Any]) -> Any:
    """The autocast rule of a product."""
    return op(**{name: cast(value, region) for name, value in given.items()})


def promote_halves(op: Op, region: torch.dtype, given: dict[str, Any]) -> Any:
    """The autocast rule of a solve."""
    return follow_region(op, torch.float32, given)
