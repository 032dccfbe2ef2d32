"""The stand-in's libascendcl, its settings, and the errors that it holds."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator

import torch


@functools.cache
def library() -> ctypes.CDLL:
    if "STAND_IN_CHIP" not in os.environ:
        raise RuntimeError("the stand-in is not running: use test/with_npu CHIP COMMAND...")
    return ctypes.CDLL("libascendcl.so")


def synchronize() -> None:
    """Waits for the queued launches, and raises RuntimeError if one of them broke a rule."""
    torch.npu.synchronize()


def watch_tensors() -> None:
    """Lets the runtime check raw pointers against each tensor. The allocator must exist."""
    ctypes.CDLL("libwatch_tensors.so").stand_in_watch_tensors()


def exit_on_unseen_violation() -> None:
    """Fails the process for a launch that nothing waited for. torch_npu would only warn."""
    if not torch.npu.is_initialized():
        return
    try:
        synchronize()
    except RuntimeError as error:
        sys.stdout.flush()
        print(error, file=sys.stderr, flush=True)
        os._exit(1)  # an exit handler has no other way to set the status


class _Settings(ctypes.Structure):
    _fields_ = (
        ("soc_name", ctypes.c_char * 64),
        ("vector_cores", ctypes.c_int32),
        ("cube_cores", ctypes.c_int32),
        ("flush_subnormals", ctypes.c_bool),
        ("perturb_ulp", ctypes.c_bool),
    )


@contextlib.contextmanager
def configure(
    *,
    vector_cores: int | None = None,
    cube_cores: int | None = None,
    flush_subnormals: bool | None = None,
    perturb_ulp: bool | None = None,
    soc_name: str | None = None,
) -> Iterator[None]:
    """Changes the device for the launches made inside the block. None leaves a setting as it is."""
    core_counts = {"vector_cores": vector_cores, "cube_cores": cube_cores}
    for name, count in core_counts.items():
        if count is not None and count < 1:
            raise ValueError(f"configure: {name} must be at least 1, got {count}")
    if soc_name is not None and len(soc_name.encode()) >= _Settings.soc_name.size:
        raise ValueError(f"configure: soc_name is too long: {soc_name!r}")
    settings = _Settings.in_dll(library(), "stand_in_settings")
    changes = {
        **core_counts,
        "flush_subnormals": flush_subnormals,
        "perturb_ulp": perturb_ulp,
        "soc_name": None if soc_name is None else soc_name.encode(),
    }
    before = {name: getattr(settings, name) for name in changes}

    synchronize()
    try:
        for name, value in changes.items():
            if value is not None:
                setattr(settings, name, value)
        yield
    finally:
        try:
            synchronize()
        finally:
            for name, value in before.items():
                setattr(settings, name, value)
