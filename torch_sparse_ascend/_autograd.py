"""Attaches derivative formulas to ops. All use of torch's private autograd API is here.

`torch.library.register_autograd` gives zero tangents in forward mode, and `autograd.Function`
cannot run inside the dispatcher under `torch.func`. So the formulas go into the kind of node that
`torch.func` builds for itself, on the twin op to which the C++ Autograd kernel sends every call
that needs a derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual
from torch.autograd.function import _SingleLevelFunction

from ._native import library, ops
from ._sharded_ops import call_on_shards
from ._sharding import needs_split

MaybeTensors = Sequence[Tensor | None]


class Derivatives(Protocol):
    """The derivatives of one call. They use dispatcher calls only, so they have derivatives too.

    The constructor takes the op's arguments, without those left at their defaults, and keeps
    whatever is not a tensor. `needed`, `tangents` and the `args` of `save` have one entry per
    positional argument, with a leading list spread out.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors: ...

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        """Gradients of the leading arguments. Autograd sums them over broadcast axes."""

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor: ...


def may_be_differentiated(*tensors: Tensor) -> bool:
    """Wrapped and dual tensors do not tell, so any transform counts."""
    return (
        (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def conjugated(tensor: Tensor) -> Tensor:
    """Not a view, which torch cannot make of the values of a CSR tensor."""
    return tensor.conj_physical() if tensor.is_complex() else tensor


def add_all(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def bilinear_tangent(
    op: Callable[[Tensor, Tensor], Tensor], primals: MaybeTensors, tangents: MaybeTensors
) -> Tensor:
    pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
    return add_all([op(u, v) for u, v in pairs if u is not None and v is not None])


def register_derivatives(op: OpOverload, formulas: type[Derivatives]) -> None:
    def forward(ctx: Any, call: tuple[Any, ...], *spread: Any) -> Tensor:
        keyset, args, kwargs, outer_modes = call
        keyset &= torch._C._after_autograd_keyset
        with torch._C._AutoDispatchBelowAutograd():
            if outer_modes is None:
                output: Tensor = op.redispatch(keyset, *args, **kwargs)
            else:
                # apply() turns both modes off, but enclosing transforms must still see this call.
                with torch.set_grad_enabled(outer_modes[0]), _set_fwd_grad_enabled(outer_modes[1]):
                    output = op.redispatch(keyset, *args, **kwargs)
        ctx.formulas = formulas(*args, **kwargs)
        saved = ctx.formulas.save(spread, output)
        ctx.save_for_backward(*saved)
        if outer_modes is not None or forward_ad._current_level >= 0:
            ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)
        return output

    def backward(ctx: Any, grad: Tensor | None) -> MaybeTensors:
        needed = ctx.needs_input_grad[1:]
        grads = () if grad is None else ctx.formulas.backward(ctx.saved_tensors, grad, needed)
        return (None, *grads, *(None,) * (len(needed) - len(grads)))

    def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> Any:
        # Enclosing transforms must see the formula, but not this level's own tangents.
        with _set_fwd_grad_enabled(True):
            primals = [
                t if t is None else unpack_dual(t, level=0).primal for t in ctx.saved_tensors
            ]
            return ctx.formulas.jvp(primals, tangents)

    name = op._schema.name.split("::")[1]
    methods: dict[str, Any] = {
        "forward": forward,
        "backward": backward,
        "jvp": jvp,
        "_compiled_autograd_key": torch.autograd.Function._compiled_autograd_key,
    }
    node: Any = type(
        name.title().replace("_", ""),
        (_SingleLevelFunction,),
        {key: staticmethod(method) for key, method in methods.items()},
    )

    def record(keyset: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        # Autograd does not look inside a list.
        spread = (*args[0], *args[1:]) if isinstance(args[0], list) else args
        if needs_split(*spread):
            return call_on_shards(op, args, kwargs)
        if not torch._C._are_functorch_transforms_active():
            return node.apply((keyset, args, kwargs, None), *spread)
        outer_modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return node.apply((keyset, args, kwargs, outer_modes), *spread)

    twin = getattr(ops, f"_differentiate_{name}").default
    library.impl(twin, record, "Autograd", with_keyset=True)
