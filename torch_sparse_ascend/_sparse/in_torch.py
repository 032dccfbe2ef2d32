"""torch's own functions that take a SparseMatrix."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import check_tensor
from .._core.torch_private import TorchFunction
from .functions import spmm, spmv
from .matrix import SparseMatrix


def _linear(input: Any, weight: Any, bias: Tensor | None = None) -> Tensor:
    """The bias goes into the product, so that half types round once."""
    matrices = [operand for operand in (input, weight) if isinstance(operand, SparseMatrix)]
    if len(matrices) != 1 or matrices[0]._values.dim() > 1:
        raise TypeError(
            "linear: either input or weight must be a SparseMatrix, with values [nnz]; for others, "
            "write input @ weight.T"
        )
    for name, operand in ("input", input), ("weight", weight), ("bias", bias):
        if operand is not None and operand is not matrices[0]:
            check_tensor("linear", name, operand)
    if input.shape[-1:] != weight.shape[-1:] or len(weight.shape) > 2:
        raise ValueError(
            f"linear: input has shape {list(input.shape)} and weight {list(weight.shape)}; they "
            "must be [*, in] and [out, in]"
        )
    y = None if bias is None else bias.expand(*input.shape[:-1], *weight.shape[:-1])
    if weight is matrices[0]:
        return spmv(weight, input, y)
    return spmv(input, weight, y) if weight.dim() == 1 else spmm(input, weight.T, y)


def _matmul(input: Any, other: Any) -> Any:
    return operator.matmul(input, other)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.matmul: _matmul,
    torch.linalg.matmul: _matmul,
    torch.nn.functional.linear: _linear,
}


def _call(function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """An operator such as `x @ A` comes here first, and on a TypeError asks the matrix instead.

    `Tensor.matmul` must stay refused: torch.compile can call it with the operands swapped.
    """
    kwargs = {name: value for name, value in (kwargs or {}).items() if value is not None}
    if function not in _FUNCTIONS or "out" in kwargs:
        raise TypeError(
            f"{function.__name__}: an argument is a SparseMatrix, which only torch.matmul and "
            "F.linear take, without out=; use @, or convert it with to_dense() or to_torch()"
        )
    return _FUNCTIONS[function](*args, **kwargs)


SparseMatrix.__torch_function__ = TorchFunction(_call)  # type: ignore[attr-defined]
