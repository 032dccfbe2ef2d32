"""The smoother's ops and their rules. Operands are [m, *batch].

`_smooth_response` gives (z - y, u), where u are the penalised differences of z, after
-2 sum(force z + pull u) has joined the sum that is minimised. It is linear in y and the forces, and
its matrix is symmetric. A change of the weights acts as the force -dw (z - y), and one of lam as
the pull -dlam u. So every derivative of either op is another response.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.autograd import Derivatives, Gradients, add_all
from .._core.axes import needs_split
from .._core.declaration import declare_without_rules
from .._core.modes import may_be_differentiated
from .._core.native import library, ops
from .._core.torch_private import below_autograd
from .layout import systems
from .solve_ops import declare_banded

smooth_op, scores_op = ops._smooth.default, ops._smooth_scores.default
_response, _gradients = ops._smooth_response.default, ops._smooth_gradients.default

_OPERANDS = "y", "lam", "weights", "positions", "spans", "force", "pull"
SMOOTHER_AXES = systems(*_OPERANDS)


class _Problem(NamedTuple):
    """The arguments with which all of the ops begin."""

    y: Tensor
    lam: Tensor
    weights: Tensor | None
    spans: Tensor | None
    order: int

    def sample_weights(self) -> Tensor:
        is_sample = ~self.y.isnan()
        return (
            is_sample.to(self.y.dtype) if self.weights is None else self.weights.where(is_sample, 0)
        )

    def where_finite(self, tensor: Tensor) -> Tensor:
        return tensor.where(self.y.isfinite(), 0)

    def respond(self, force: Tensor | None, pull: Tensor | None) -> Sequence[Tensor]:
        """To the forces alone. The product keeps the gaps of y, and drops its values."""
        return _response(*self._replace(y=self.y.detach() * 0), force, pull).unbind()

    def gradients(self, state: Tensor, force: Tensor, pull: Tensor | None) -> Gradients:
        """Of sum(force z + pull u). `state` is a response, and lam gets a term for each point."""
        (misfit, u), (q, p) = state.unbind(), self.respond(force, pull)
        of_samples = {"y": self.sample_weights() * q, "weights": self.where_finite(-q * misfit)}
        return of_samples | {"lam": -p * u, "force": q, "pull": p}

    def change(self, state: Tensor, tangents: Any, force: Any, pull: Any) -> Sequence[Tensor]:
        """The tangents of z and u."""
        (misfit, u), forces, pulls = state.unbind(), [force], [pull]
        if tangents.y is not None:
            forces.append(self.sample_weights() * self.where_finite(tangents.y))
        if tangents.weights is not None:
            forces.append(-self.where_finite(tangents.weights) * misfit)
        if tangents.lam is not None:
            pulls.append(-tangents.lam * u)
        sums = [add_all(ts) if any(t is not None for t in ts) else None for ts in (forces, pulls)]
        return self.respond(*sums)

    def with_stiff_series(self) -> tuple["_Problem", Tensor]:
        """Finds the series with a shared lam far below their weights, and gaps for it to fill.

        The terms of their derivative by lam cancel. But only lam over the weights matters, so that
        derivative can be taken by the weights instead. For this their lam must not be 0.
        """
        weights, lam = self.sample_weights().detach(), self.lam
        lightest, heaviest = weights.amin(0, keepdim=True), weights.amax(0, keepdim=True)
        is_stiff = (lightest <= lam) & (100 * lam < heaviest)
        return self._replace(lam=lam + (is_stiff & (lam == 0)) * heaviest * 1e-20), is_stiff

    @property
    def is_lam_shared(self) -> bool:
        return self.lam.shape[0] == 1 and self.y.shape[0] > 0


def _refuse_positions(is_needed: bool) -> None:
    if is_needed:
        raise NotImplementedError("whittaker: positions has no derivative; pass positions.detach()")


def _gradients_by_responses(*args: Any) -> list[Tensor]:
    """`_smooth_gradients` in terms of ops that can be differentiated and mapped."""
    *arguments, grad, wanted = args
    problem = _Problem(*arguments)
    if problem.is_lam_shared:
        problem, is_stiff = problem.with_stiff_series()
    grads = problem.gradients(_response(*problem, None, None), grad, None)
    if problem.is_lam_shared:
        of_scale = (problem.sample_weights() * grads["weights"]).sum(0, keepdim=True)
        by_weights = -of_scale / problem.lam.where(is_stiff, 1)
        grads["lam"] = by_weights.where(is_stiff, grads["lam"].sum(0, keepdim=True))
    return [grads[name] for name in itertools.compress(("y", "lam", "weights"), wanted)]


def _differentiate_gradients(*args: Any) -> list[Tensor]:
    tensors = [argument for argument in args if isinstance(argument, Tensor)]
    if may_be_differentiated(*tensors) or needs_split(*tensors):
        return _gradients_by_responses(*args)
    with below_autograd():
        return _gradients(*args)


class _Smooth(Derivatives):
    def __init__(self, _: Tensor, y: Any, lam: Any, weights: Any, spans: Any, order: int) -> None:
        self.order, self.saved = order, (y, lam, weights, spans)

    def backward(self, grad: Tensor, needed: Any, *operands: Any) -> Gradients:
        _refuse_positions(needed.spans)
        wanted = needed.y, needed.lam, needed.weights
        names = itertools.compress(("y", "lam", "weights"), wanted)
        return dict(zip(names, _gradients(*operands, self.order, grad, wanted), strict=True))

    def jvp(self, tangents: Any, *operands: Any) -> Tensor:
        _refuse_positions(tangents.spans is not None)
        problem = _Problem._make((*operands, self.order))
        if tangents.lam is not None and problem.is_lam_shared:
            problem, is_stiff = problem.with_stiff_series()
            rate = tangents.lam.where(is_stiff, 0) / problem.lam.where(is_stiff, 1)
            weights = add_all([tangents.weights, -rate * problem.sample_weights()])
            tangents = tangents._replace(lam=tangents.lam.where(~is_stiff, 0), weights=weights)
        return problem.change(_response(*problem, None, None), tangents, None, None)[0]


class _Response(Derivatives):
    def __init__(
        self, state: Tensor, y: Any, lam: Any, weights: Any, spans: Any, order: int, *_: Any
    ) -> None:
        self.order, self.saved = order, (state, y, lam, weights, spans)

    def backward(self, grad: Tensor, needed: Any, state: Tensor, *operands: Any) -> Gradients:
        _refuse_positions(needed.spans)
        problem = _Problem._make((*operands, self.order))
        grads = problem.gradients(state, *grad.unbind())
        grads["y"] = grads["y"] - problem.where_finite(grad[0])
        return {name: value for name, value in grads.items() if getattr(needed, name)}

    def jvp(self, tangents: Any, state: Tensor, *operands: Any) -> Tensor:
        _refuse_positions(tangents.spans is not None)
        problem = _Problem._make((*operands, self.order))
        dz, du = problem.change(state, tangents, tangents.force, tangents.pull)
        return torch.stack(
            [dz if tangents.y is None else dz - problem.where_finite(tangents.y), du]
        )


_declare = partial(declare_banded, autocast=None, title="whittaker")
_declare(smooth_op, derivatives=_Smooth, axes=SMOOTHER_AXES)
_declare(_response, derivatives=_Response, axes=systems(*_OPERANDS, is_batch_last=True))
_declare(scores_op, derivatives=None, axes=SMOOTHER_AXES)
# This op has several results. Where it would need a rule, it gives way to ops that have them.
declare_without_rules(_gradients)
library.impl(_gradients, _differentiate_gradients, "Autograd")
for _key in "FuncTorchBatched", "Batched":
    library.impl(_gradients, _gradients_by_responses, _key)
