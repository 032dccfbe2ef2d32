"""Attaches derivative formulas to ops.

`torch.library.register_autograd` gives zero tangents in forward mode, and `autograd.Function`
cannot run inside the dispatcher under `torch.func`. So the formulas go into the kind of node that
`torch.func` builds for itself, on the twin op to which the C++ Autograd kernel sends every call
that needs a derivative.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ._native import library, op_name, ops
from ._sharded_ops import call_on_shards
from ._sharding import is_transformed, needs_split
from ._versions import (
    Op,
    allow_single_level_nodes,
    below_autograd,
    is_under_torch_func,
    keys_after_autograd,
    set_forward_mode,
    single_level_node,
)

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
    return is_transformed() or (torch.is_grad_enabled() and any(t.requires_grad for t in tensors))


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


def register_derivatives(op: Op, formulas: type[Derivatives]) -> None:
    def forward(ctx: Any, call: tuple[Tensor, Derivatives], *spread: Any) -> Tensor:
        output, ctx.formulas = call
        saved = ctx.formulas.save(spread, output)
        ctx.save_for_backward(*saved)
        if is_transformed():
            ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)
        return output

    def backward(ctx: Any, grad: Tensor | None) -> MaybeTensors:
        needed = ctx.needs_input_grad[1:]
        grads = () if grad is None else ctx.formulas.backward(ctx.saved_tensors, grad, needed)
        return (None, *grads, *(None,) * (len(needed) - len(grads)))

    def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> Any:
        # Enclosing transforms must see the formula, but not this level's own tangents.
        with set_forward_mode(True):
            primals = [
                t if t is None else unpack_dual(t, level=0).primal for t in ctx.saved_tensors
            ]
            return ctx.formulas.jvp(primals, tangents)

    name = op_name(op)

    @functools.cache
    def node() -> Any:
        title = name.title().replace("_", "")
        return single_level_node(title, forward=forward, backward=backward, jvp=jvp)

    def record(
        keyset: torch.DispatchKeySet, output: Tensor | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        # Autograd does not look inside a list.
        spread = (*args[0], *args[1:]) if isinstance(args[0], list) else args
        if output is None:
            if needs_split(*spread):
                return call_on_shards(op, args, kwargs)
            with below_autograd():
                output = op.redispatch(keys_after_autograd(keyset), *args, **kwargs)
        # In a tuple, the output is not taken for an input.
        call = output, formulas(*args, **kwargs)
        if not is_under_torch_func():
            return node().apply(call, *spread)
        with allow_single_level_nodes():
            return node().apply(call, *spread)

    twin = getattr(ops, f"_differentiate_{name}").default
    library.impl(twin, record, "Autograd", with_keyset=True)
