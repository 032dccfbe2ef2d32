"""Loads the compiled libraries, which define the ops."""

import importlib
import json
from pathlib import Path

import torch

_PACKAGE = Path(__file__).parent


def _release(version: str) -> str:
    return version.split("+")[0]


def _load() -> None:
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
    torch.ops.load_library(_PACKAGE / "_core.so")
    if build["npu_arch"]:
        importlib.import_module("torch_npu")
        torch.ops.load_library(_PACKAGE / "_npu.so")
    if build["cuda"]:
        torch.ops.load_library(_PACKAGE / "_cuda.so")


_load()

ops = torch.ops.sparse_ascend
library = torch.library.Library("sparse_ascend", "IMPL")
