"""Attaches derivative formulas to ops.

`torch.library.register_autograd` gives zero tangents in forward mode, and `autograd.Function`
cannot run inside the dispatcher under `torch.func`. So the formulas go into the kind of node that
`torch.func` builds for itself, on the twin op to which the C++ Autograd kernel sends every call
that needs a derivative.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import torch_private
from .axes import needs_split
from .modes import is_transformed
from .native import library, op_name, ops
from .torch_private import Op

MaybeTensors = Sequence[Tensor | None]
Gradients = dict[str, Any]
_named_tuple: Any = collections.namedtuple


class Derivatives:
    """The derivatives of one call. They use dispatcher calls only, so they have derivatives too.

    The constructor takes the output and then the op's arguments. It puts into `saved` the tensors
    that autograd must keep and watch for writes, and these come back as the last arguments of:

    - `backward(grad, needed, *saved)`, which gives gradients by the name of their argument.
      Autograd sums them over broadcast axes.
    - `jvp(tangents, *saved)`, which gives the tangent of the output.

    `needed` and `tangents` have a field for each positional argument. A list of bands has a tuple.
    """

    saved: MaybeTensors = ()
    backward: Callable[..., Gradients]
    jvp: Callable[..., Tensor]


def conj(tensor: Tensor) -> Tensor:
    """As `Tensor.conj`, which takes half a microsecond even on a real tensor."""
    return tensor.conj() if tensor.is_complex() else tensor


def conjugated(tensor: Tensor) -> Tensor:
    """A copy, since torch cannot make a conjugate view of the values of a CSR tensor."""
    return tensor.conj_physical() if tensor.is_complex() else tensor


def add_all(terms: MaybeTensors) -> Tensor:
    """None counts as 0."""
    return functools.reduce(torch.add, [term for term in terms if term is not None])


def bilinear_tangent(op: Callable[..., Tensor], u: Tensor, v: Tensor, du: Any, dv: Any) -> Tensor:
    return add_all([op(a, b) for a, b in ((du, v), (u, dv)) if a is not None and b is not None])


def register_derivatives(op: Op, formulas: Any, call_on_shards: Callable[..., Any]) -> None:
    names = torch_private.argument_names(op)
    fields = _named_tuple("Arguments", names, defaults=[None] * len(names))
    # Autograd does not look inside a list, so the bands go to it as arguments of their own.
    has_bands = names[0] == "bands"
    other_names = names[has_bands:]

    def by_name(spread: Sequence[Any], bands: int) -> Any:
        return fields(spread[:bands], *spread[bands:]) if has_bands else fields(*spread)

    needed_by_name = functools.cache(by_name)

    def forward(ctx: Any, call: tuple[Tensor, Derivatives, int], *spread: Any) -> Tensor:
        output, formulas, ctx.bands = call
        # If the formulas kept the output, it would keep itself alive through its own node.
        ctx.formulas, saved, formulas.saved = formulas, formulas.saved, ()
        ctx.save_for_backward(*saved)
        if is_transformed():
            ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)
        return output

    def backward(ctx: Any, grad: Tensor | None) -> MaybeTensors:
        needed = ctx.needs_input_grad
        if grad is None:
            return (None,) * len(needed)
        grads = ctx.formulas.backward(
            grad, needed_by_name(needed[1:], ctx.bands), *ctx.saved_tensors
        )
        bands = grads.get("bands") or (None,) * ctx.bands
        return (None, *bands, *map(grads.get, other_names))[: len(needed)]

    def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> Any:
        # Enclosing transforms must see the formula, but not this level's own tangents.
        with torch_private.set_forward_mode(True):
            saved = [t if t is None else unpack_dual(t, level=0).primal for t in ctx.saved_tensors]
            return ctx.formulas.jvp(by_name(tangents, ctx.bands), *saved)

    @functools.cache
    def node() -> Any:
        title = op_name(op).title().replace("_", "")
        return torch_private.single_level_node(title, forward=forward, backward=backward, jvp=jvp)

    def record(keys: torch.DispatchKeySet, output: Any, /, *args: Any, **kwargs: Any) -> Any:
        spread = (*args[0], *args[1:]) if has_bands else args
        if output is None:
            if needs_split(*spread):
                return call_on_shards(args, kwargs)
            output = torch_private.call_below_autograd(op, keys, args, kwargs)
        # Inside a tuple, the output is not taken for an input of the node.
        call = output, formulas(output, *args, **kwargs), len(args[0]) if has_bands else 0
        if not torch_private.is_under_torch_func():
            return node().apply(call, *spread)
        with torch_private.allow_single_level_nodes():
            return node().apply(call, *spread)

    twin = getattr(ops, f"_differentiate_{op_name(op)}").default
    library.impl(twin, record, "Autograd", with_keyset=True)
