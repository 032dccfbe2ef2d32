"""Builds the kernels in kernels/ once per process, and launches them."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import torch

SOURCES = Path(__file__).parent / "kernels"
CHIP = os.environ["STAND_IN_CHIP"]
ARCH = {"a2": 2201, "950": 3510}[CHIP]
FLAGS = ["-O3", "-fPIC", "-shared", f"--npu-arch=dav-{ARCH}"]

_scratch = tempfile.TemporaryDirectory()


@functools.cache
def build(folder: Path, *flags: str) -> str:
    path = f"{_scratch.name}/lib{folder.name}.so"
    subprocess.run(["bisheng", *FLAGS, *flags, *folder.glob("*.asc"), "-o", path], check=True)
    return path


def library_path() -> str:
    return build(SOURCES)


def library() -> ctypes.CDLL:
    return ctypes.CDLL(library_path())


def pointer(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def launch(name: str, x: torch.Tensor, y: torch.Tensor, option: int = 0, blocks: int = 1) -> None:
    """Launches at once, past the task queue, and does not wait for errors."""
    library()[f"launch_{name}"](blocks, pointer(x), pointer(y), option)
