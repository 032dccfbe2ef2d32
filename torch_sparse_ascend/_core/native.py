"""Loads the compiled libraries, which define the ops."""

import ctypes
import hashlib
import importlib
import json
from pathlib import Path

import torch

from .torch_private import Op

_PACKAGE = Path(__file__).parents[1]


def _release(version: str) -> str:
    return version.split("+")[0]


def _load() -> str:
    """Returns the digest of the libraries."""
    record = _PACKAGE / "_build.json"
    if not record.exists():
        raise ImportError(
            f"torch_sparse_ascend has not been built in {_PACKAGE}. Run scripts/setup there or, "
            "if it is installed elsewhere, start Python outside the source folder."
        )
    build = json.loads(record.read_text())
    if _release(build["torch"]) != _release(torch.__version__) or (
        build["cuda"] and build["torch"] != torch.__version__
    ):
        raise RuntimeError(
            f"torch_sparse_ascend was built for torch {build['torch']} but this is torch "
            f"{torch.__version__}; reinstall it from source, with pip's --no-cache-dir."
        )
    torch.ops.load_library(_PACKAGE / "_cpu.so")
    if build["npu_arch"]:
        importlib.import_module("torch_npu")
        torch.ops.load_library(_PACKAGE / "_npu.so")
    if build["cuda"]:
        torch.ops.load_library(_PACKAGE / "_cuda.so")
    return str(build["digest"])


# This changes with any of the package's code. It is taken at import, because an upgrade may replace
# the files while this process runs.
BUILD_DIGEST = hashlib.sha256(
    _load().encode() + b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
).hexdigest()[:16]

ops = torch.ops.sparse_ascend
library = torch.library.Library("sparse_ascend", "IMPL")
# Long kernels call this to answer Ctrl-C. It has to be an op, as they are not linked with Python.
library.impl(
    "_run_signal_handlers", ctypes.pythonapi.PyErr_CheckSignals, "CompositeExplicitAutograd"
)


def op_name(op: Op) -> str:
    return str(op.name()).removeprefix("sparse_ascend::")
