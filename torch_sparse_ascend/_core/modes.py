"""The modes of torch that a call may be running under."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from .torch_private import is_in_forward_mode, is_under_torch_func


def is_transformed() -> bool:
    return is_under_torch_func() or is_in_forward_mode()


def may_be_differentiated(*tensors: Tensor) -> bool:
    """Under a transform, a tensor does not show whether it has a derivative, so any one may."""
    return is_transformed() or (torch.is_grad_enabled() and any(t.requires_grad for t in tensors))


@contextlib.contextmanager
def outside_inference_mode() -> Iterator[None]:
    """For tensors that are kept: one made in inference mode can never enter a backward pass."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        yield
        return
    is_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        yield
