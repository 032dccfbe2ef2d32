"""Setup that waits until one of the ops is traced or meets a tensor subclass.

Done at import, it would slow down or change programs that never call an op. The dispatcher runs it
before each such call, so it comes before DTensor looks for a rule, and before torch.compile looks
in its disk cache.
"""

import functools
import re
import sys

import torch

from ._native import BUILD_DIGEST, library
from ._sharded_ops import register_dtensor_rules

_OUR_TAG = re.compile(r"\+torch_sparse_ascend_\w+")


def _tag_compiled_graphs() -> None:
    """Adds what our graphs depend on to the key of torch.compile's disk cache.

    torch knows an op by its name alone, but a cached graph also holds the op's derivative formulas
    and, with DTensors, the offsets of the rank that compiled it.
    """
    config, distributed = torch.compiler.config, torch.distributed
    has_ranks = distributed.is_available() and distributed.is_initialized()
    tag = f"+torch_sparse_ascend_{BUILD_DIGEST}_{distributed.get_rank() if has_ranks else 0}"
    if not config.cache_key_tag.endswith(tag):
        config.cache_key_tag = _OUR_TAG.sub("", config.cache_key_tag) + tag


_register_once = functools.cache(register_dtensor_rules)


def _prepare_python() -> None:
    _tag_compiled_graphs()
    # Importing DTensor takes half a second, and a program that has one has done so.
    if dtensor := getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None):
        _register_once(dtensor)


library.impl("_prepare_python", _prepare_python, "CompositeExplicitAutograd")
