"""Import hooks that Python loads in every process under test/with_npu."""

import atexit
import ctypes
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

CHECKOUT = Path(__file__).resolve().parents[3]


class TorchNpuLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        import torch

        if torch.version.cuda:
            ctypes.CDLL("libforget_cuda_options.so").stand_in_forget_cuda_options()
        super().exec_module(module)
        from stand_in import _aten, _runtime

        _aten.install()
        module.npu._lazy_call(_runtime.watch_tensors)
        atexit.register(_runtime.exit_on_unseen_violation)  # runs before torch_npu's shutdown


class Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "torch_sparse_ascend":
            # The working directory comes first on sys.path, and may hold the package's sources.
            elsewhere = [entry for entry in sys.path if Path(entry).resolve() != CHECKOUT]
            return PathFinder.find_spec(name, elsewhere)
        if name == "torch_npu" and (spec := PathFinder.find_spec(name)) and spec.origin:
            spec.loader = TorchNpuLoader(name, spec.origin)
            return spec
        return None


sys.meta_path.insert(0, Finder)
