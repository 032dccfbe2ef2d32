"""Autocast rules. `torch.library.register_autocast` refuses keyword arguments."""

from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload

from ._native import library

_HALF_TYPES = (torch.float16, torch.bfloat16)


def promote_halves_under_autocast(op: OpOverload) -> None:
    def promote(argument: Any) -> Any:
        is_half = isinstance(argument, torch.Tensor) and argument.dtype in _HALF_TYPES
        return argument.float() if is_half else argument

    def call(key: DispatchKey, /, *args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(key)):
            return op(*map(promote, args), **kwargs)

    for name in ("AutocastCPU", "AutocastPrivateUse1"):
        library.impl(op, partial(call, getattr(DispatchKey, name)), name)
