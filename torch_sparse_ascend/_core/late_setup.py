"""Setup that waits until one of the ops is traced or meets a tensor subclass.

Done at import, it would slow down or change programs that never call an op. The dispatcher runs it
before each such call, so it comes before DTensor looks for a rule, and before torch.compile looks
in its disk cache.
"""

import functools
import re
import sys
from typing import Any

import torch

from .declaration import DECLARATIONS, declare_without_rules
from .native import BUILD_DIGEST, library, op_name, ops
from .torch_private import Op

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


@functools.cache
def _register_dtensor_rules(dtensor: type) -> None:
    """For calls that need no gradient. The others are split in the op's Autograd kernel.

    A rule of torch's `register_sharding` would refuse a plain pattern. It would also leave the
    backward pass to DTensor's rules for reshapes, which gather sharded batches.
    """

    @torch.no_grad()
    def rule(_class: type, op: Op, _types: Any, args: Any, kwargs: Any) -> Any:
        return DECLARATIONS[op_name(op)].call_on_shards(args, kwargs)

    for declaration in DECLARATIONS.values():
        if declaration.axes:
            torch.library.register_torch_dispatch(declaration.op, dtensor, rule, lib=library)


def _prepare_python() -> None:
    _tag_compiled_graphs()
    # Importing DTensor takes half a second, so this waits until the program has done so itself.
    if dtensor := getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None):
        _register_dtensor_rules(dtensor)


library.impl("_prepare_python", _prepare_python, "CompositeExplicitAutograd")
declare_without_rules(
    ops._prepare_python.default, ops._run_signal_handlers.default, ops._cpu_instruction_set.default
)
