"""Checks of the Python functions' arguments, whose errors name the call and the argument."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Scalar = int | float | complex | Tensor
# These are tuples since isinstance is several times slower with a union, and torch 2.7 cannot
# compile one.
NUMBERS = (float, int, complex)
SCALARS = (*NUMBERS, Tensor)


def from_numpy(value: Any) -> Any:
    """A NumPy scalar as a number or, while compiling, as the 0-d tensor that it is there."""
    if isinstance(value, SCALARS) or getattr(value, "ndim", None) != 0:
        return value
    return torch.as_tensor(value) if torch.compiler.is_compiling() else value.item()


def check_tensor(op: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        advice = ""
        if hasattr(value, "tocoo"):
            advice = f": call torch.from_numpy({name}.toarray())"
        elif hasattr(value, "__array__"):
            advice = f": call torch.as_tensor({name})"
        raise TypeError(f"{op}: {name} is a {type(value).__name__}; it must be a tensor{advice}")
    if value.layout != torch.strided:
        raise TypeError(
            f"{op}: {name} has layout {value.layout}; it must be dense: call {name}.to_dense(). "
            f"For sparse products and solves, use the methods of SparseMatrix({name})"
        )


def check_tensor_or_number(op: str, name: str, value: Any) -> None:
    if isinstance(value, NUMBERS):
        return
    if not hasattr(value, "shape"):
        raise TypeError(
            f"{op}: {name} is a {type(value).__name__}; it must be a tensor or a number"
        )
    check_tensor(op, name, value)


def checked_flag(op: str, name: str, value: Any) -> bool:
    """Only a bool will do. BLAS writes "N" for no and 0 for left, which Python would misread."""
    if value is True or value is False:
        return value
    is_numpy = not isinstance(value, (Tensor, str)) and getattr(value, "ndim", None) == 0
    if not (isinstance(value, torch.SymBool) or (is_numpy and value.dtype == bool)):
        raise TypeError(f"{op}: {name} is {value!r}; it must be True or False")
    return bool(value)


def can_broadcast(first: Sequence[int], second: Sequence[int]) -> bool:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return not any(a != b and a != 1 and b != 1 for a, b in pairs)


def check_batches(op: str, name: str, own: Sequence[int], others: Sequence[int]) -> None:
    """For plain arithmetic, whose own error would name neither the op nor the argument."""
    if not can_broadcast(own, others):
        raise ValueError(
            f"{op}: {name} has batch axes {list(own)}; they must broadcast with the other "
            f"arguments', {list(others)}"
        )


def is_number(scalar: Scalar, number: int) -> bool:
    return isinstance(scalar, NUMBERS) and scalar == number


def op_can_take(scalar: Scalar) -> bool:
    """Whether an op can apply this scalar itself. Otherwise plain arithmetic has to.

    A tensor would lose its gradient. And a compiled graph holds an op's scalars as constants, so it
    would be compiled again whenever the number changed.
    """
    if torch.compiler.is_compiling():
        return isinstance(scalar, int) and (scalar == 0 or scalar == 1)
    return isinstance(scalar, NUMBERS)


def check_real(op: str, name: str, scalar: Scalar, dtype: torch.dtype) -> None:
    """Refuses a complex scalar for a real dtype."""
    is_complex = scalar.is_complex() if isinstance(scalar, Tensor) else isinstance(scalar, complex)
    if is_complex and not dtype.is_complex:
        raise TypeError(f"{op}: {name} is complex; for {dtype} it must be real")


def checked_scalar(op: str, name: str, scalar: Any, dtype: torch.dtype) -> Scalar:
    """The scalar in a form that scales a tensor of `dtype` without changing that."""
    if type(scalar) in (float, int) and dtype != torch.int32:
        return scalar
    scalar = from_numpy(scalar)
    is_tensor = isinstance(scalar, Tensor)
    if not is_tensor and not isinstance(scalar, (*NUMBERS, torch.SymInt, torch.SymFloat)):
        raise TypeError(
            f"{op}: {name} is a {type(scalar).__name__}; it must be a number or a 0-d tensor"
        )
    if isinstance(scalar, Tensor) and scalar.dim() != 0:
        raise ValueError(
            f"{op}: {name} has shape {list(scalar.shape)}; it must be a number or a 0-d tensor"
        )
    check_real(op, name, scalar, dtype)
    if dtype != torch.int32:
        return scalar
    if scalar.is_floating_point() if is_tensor else scalar % 1 != 0:
        raise ValueError(
            f"{op}: {name} is {scalar}; for {dtype} it must be a whole number, or else "
            "convert the matrix with .to(dtype)"
        )
    if not is_tensor and not -(2**31) <= scalar < 2**31:
        raise ValueError(f"{op}: {name} is {scalar}; it must be in the range of {dtype}")
    return scalar if is_tensor else int(scalar)
