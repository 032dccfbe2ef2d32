"""Built-in ops for `npu` tensors, which CANN would supply. Device memory is host memory here, so
each op runs its CPU kernel on aliases of its arguments."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from ._runtime import synchronize

# These only manage memory, so torch_npu's own kernels work without CANN's operators.
_KEPT = {
    *("empty", "empty_like", "empty_strided", "new_empty_strided", "_lazy_clone", "_to_copy"),
    *("is_set_to", "is_pinned", "_pin_memory"),
}
# The ops that take CPU tensors of any size beside device tensors.
_MIXING_DEVICES = {
    "copy_",
    "_foreach_copy_",
    "index",
    "index_put",
    "index_put_",
    "_index_put_impl_",
}

_library = torch.library.Library("aten", "IMPL")
_scheduler = torch.Generator()


def _cpu_alias(tensor: torch.Tensor) -> torch.Tensor:
    device_storage = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        device_storage.data_ptr(), torch.device("cpu"), device_storage.nbytes()
    )
    alias = torch.empty(0, dtype=tensor.dtype)
    if tensor.numel() == 0:  # its own storage, which an out= op is free to resize
        return alias.resize_(tensor.shape)
    alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def _on_device(tensor: torch.Tensor) -> torch.Tensor:
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="npu")
    _cpu_alias(copy).copy_(tensor)
    return copy


@contextlib.contextmanager
def _seeded_from(generator: torch.Generator | None) -> Iterator[None]:
    """Lets the CPU's generator stand in for one draw from a device generator."""
    generator = generator or torch.npu.default_generators[0]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)  # offsets are multiples of 4
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)))
        yield


def _check_one_device(op: OpOverload, tensors: list[torch.Tensor]) -> None:
    if op._opname not in _MIXING_DEVICES and any(t.is_cpu and t.dim() > 0 for t in tensors):
        raise RuntimeError(f"{op}: expected all tensors on one device, but found npu:0 and cpu")


def _as_cann_takes(op: OpOverload, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Changes the arguments where CANN's operator is known to differ from the CPU's."""
    match op._opname, args:
        case "add" | "add_", _ if os.environ["STAND_IN_CHIP"] == "a2" and "alpha" in kwargs:
            if args[0].dtype == torch.int32:
                rounded = torch.tensor(kwargs["alpha"], dtype=torch.float32)
                kwargs = {**kwargs, "alpha": int(rounded)}
        case "index_put" | "index_put_", (target, [index], values, True):
            # It accumulates with atomics, in any order.
            if index.dtype != torch.bool and values.shape == (*index.shape, *target.shape[1:]):
                order = torch.randperm(len(index), generator=_scheduler) if index.dim() else ...
                args = target, [index[order]], values[order], True
    return args, kwargs


def _run_on_cpu(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        synchronize()
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        _check_one_device(op, tensors)
        aliases = {id(t): t if t.is_cpu else _cpu_alias(t) for t in tensors}
        originals = {id(aliases[id(t)]): t for t in tensors}
        args, kwargs = tree_map_only(torch.Tensor, lambda t: aliases[id(t)], (args, kwargs))
        args, kwargs = _as_cann_takes(op, args, kwargs)
        to_cpu = kwargs.get("device") == torch.device("cpu")
        if kwargs.get("device") is not None:
            kwargs["device"] = "cpu"

        if torch.Tag.nondeterministic_seeded in op.tags:
            generator = kwargs.get("generator")
            if generator is not None:
                kwargs["generator"] = None
            with _seeded_from(generator):
                results = op(*args, **kwargs)
        else:
            results = op(*args, **kwargs)

        for tensor in tensors:
            alias = aliases[id(tensor)]
            if alias.shape != tensor.shape:  # an out= argument was resized
                _cpu_alias(tensor.resize_(alias.shape)).copy_(alias)

        def returned(result: torch.Tensor) -> torch.Tensor:
            if id(result) in originals:
                return originals[id(result)]
            return result if to_cpu else _on_device(result)

        return tree_map_only(torch.Tensor, returned, results)


def _ops_overridden_at(key: str) -> Iterator[OpOverload]:
    for name in torch._C._dispatch_get_registrations_for_dispatch_key(key):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        # torch_npu also registers kernels for aten names that have no schema.
        if name.startswith("aten::") and hasattr(torch.ops.aten, packet):
            op = getattr(getattr(torch.ops.aten, packet), overload or "default", None)
            if op is not None:
                yield op


def install() -> None:
    # torch.compiler.disable would do, but for the second that it takes to import Dynamo.
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(
        _run_on_cpu.__code__, eval_frame._FrameExecStrategy(skip, skip)
    )

    composite = torch._C.DispatchKey.CompositeImplicitAutograd

    def register(op: OpOverload, kernel: Callable[..., Any], key: str) -> None:
        # Before torch 2.8, Library.impl cannot replace a kernel that was written in Python.
        _library.m.impl(op.name(), key, kernel, False)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")

        # torch_npu's own derivatives call CANN's operators, so torch's take their place.
        for op in _ops_overridden_at("AutogradPrivateUse1"):
            has = op.has_kernel_for_dispatch_key
            is_composite = has(composite) and not has(torch.DispatchKey.CPU)
            own = composite if is_composite else torch.DispatchKey.Autograd
            register(op, functools.partial(op._op_dk, own), "AutogradPrivateUse1")

        for op in _ops_overridden_at("PrivateUse1"):
            if op.has_kernel_for_dispatch_key(composite):
                register(op, functools.partial(op._op_dk, composite), "PrivateUse1")
            elif op._opname in _KEPT or op.is_view or torch.Tag.inplace_view in op.tags:
                continue
            elif torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
                register(op, functools.partial(_run_on_cpu, op), "PrivateUse1")
