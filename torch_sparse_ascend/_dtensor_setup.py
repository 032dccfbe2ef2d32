"""Prepares DTensor for the ops once the program has imported it, which takes half a second."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ._sharded_ops import register_handlers

_MODULE = "torch.distributed.tensor"


def _cache_graphs_by_rank(dtensor: Any) -> None:
    """A compiled graph holds its rank's offsets, but torch's disk cache leaves the rank out.

    Ranks that share the cache would load each other's graphs, and compute with the wrong shard.
    """
    shared_key = dtensor._stable_hash_for_caching

    def own_key(tensor: Any) -> str:
        return f"{shared_key(tensor)} at {tensor.device_mesh.get_coordinate()}"

    dtensor._stable_hash_for_caching = own_key


def _set_up(module: ModuleType) -> None:
    register_handlers(module.DTensor)
    _cache_graphs_by_rank(module.DTensor)


class _SetUpAfterImport:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_set_up(module: ModuleType) -> None:
                execute(module)
                _set_up(module)

            loader.exec_module = execute_and_set_up
        return spec


if _MODULE in sys.modules:
    _set_up(sys.modules[_MODULE])
else:
    sys.meta_path.insert(0, _SetUpAfterImport())
