"""Derivative and vmap rules of the smoother's ops. Operands are [m, *batch].

`_smooth_response` gives (z - y, u), where u are the penalised differences of z, after
-2 sum(force z + pull u) has joined the sum that is minimised. It is linear in y and the forces, and
its matrix is symmetric. A change of the weights acts as the force -dw (z - y), and one of lam as
the pull -dlam u. So every derivative of either op is another response.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._autograd import MaybeTensors, add_all, may_be_differentiated, register_derivatives
from ._banded_rules import register_vmap
from ._native import library, ops
from ._sharding import needs_split
from ._versions import below_autograd

_smooth, _response = ops._smooth.default, ops._smooth_response.default
_gradients = ops._smooth_gradients.default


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
        planes: Tensor = _response(*self._replace(y=self.y.detach() * 0), force, pull)
        return planes.unbind()

    def gradients(self, state: Tensor, force: Tensor, pull: Tensor | None) -> list[Tensor]:
        """Of sum(force z + pull u), for y, lam at each point, the weights, a force and a pull."""
        (misfit, u), (q, p) = state.unbind(), self.respond(force, pull)
        return [self.sample_weights() * q, -p * u, self.where_finite(-q * misfit), q, p]

    def forces(self, state: Tensor, tangents: MaybeTensors) -> list[Tensor | None]:
        """The force and the pull that act as tangents of y, lam, the weights and any forces do."""
        dy, dlam, dweights, _, _, dforce, dpull = (*tangents, None, None)[:7]
        (misfit, u), weights = state.unbind(), self.sample_weights()
        forces = [
            None if dy is None else weights * self.where_finite(dy),
            None if dweights is None else -self.where_finite(dweights) * misfit,
            dforce,
        ]
        sums = [[t for t in ts if t is not None] for ts in (forces, [dpull])]
        sums[1] += [] if dlam is None else [-dlam * u]
        return [add_all(terms) if terms else None for terms in sums]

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
    problem, (grad, wanted) = _Problem(*args[:5]), args[5:]
    if problem.is_lam_shared:
        problem, is_stiff = problem.with_stiff_series()
    of_y, of_lam, of_weights, *_ = problem.gradients(_response(*problem, None, None), grad, None)
    if problem.is_lam_shared:
        of_scale = (problem.sample_weights() * of_weights).sum(0, keepdim=True)
        by_weights = -of_scale / problem.lam.where(is_stiff, 1)
        of_lam = by_weights.where(is_stiff, of_lam.sum(0, keepdim=True))
    return [g for g, is_wanted in zip((of_y, of_lam, of_weights), wanted, strict=True) if is_wanted]


def _differentiate_gradients(*args: Any) -> list[Tensor]:
    tensors = [argument for argument in args if isinstance(argument, Tensor)]
    if may_be_differentiated(*tensors) or needs_split(*tensors):
        return _gradients_by_responses(*args)
    with below_autograd():
        gradients: list[Tensor] = _gradients(*args)
    return gradients


class _SmoothDerivatives:
    def __init__(self, *args: Any) -> None:
        self.order = args[4]

    def problem(self, saved: Any) -> _Problem:
        return _Problem._make((*saved[:4], self.order))

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args[:4]

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        _refuse_positions(needed[3])
        gradients = iter(_gradients(*saved, self.order, grad, needed[:3]))
        return [next(gradients) if is_needed else None for is_needed in needed[:3]]

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        problem, (dy, dlam, dweights, dspans, _) = self.problem(saved), tangents
        _refuse_positions(dspans is not None)
        if dlam is not None and problem.is_lam_shared:
            problem, is_stiff = problem.with_stiff_series()
            rate = dlam.where(is_stiff, 0) / problem.lam.where(is_stiff, 1)
            dweights = (0 if dweights is None else dweights) - rate * problem.sample_weights()
            dlam = dlam.where(~is_stiff, 0)
        state = _response(*problem, None, None)
        return problem.respond(*problem.forces(state, (dy, dlam, dweights, None, None)))[0]


class _ResponseDerivatives(_SmoothDerivatives):
    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return (*args[:4], output)

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        _refuse_positions(needed[3])
        problem = self.problem(saved)
        of_y, of_lam, of_weights, q, p = problem.gradients(saved[4], *grad.unbind())
        grads = of_y - problem.where_finite(grad[0]), of_lam, of_weights, None, None, q, p
        return [g if is_needed else None for g, is_needed in zip(grads, needed, strict=True)]

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        _refuse_positions(tangents[3] is not None)
        problem, dy = self.problem(saved), tangents[0]
        dz, du = problem.respond(*problem.forces(saved[4], tangents))
        return torch.stack([dz if dy is None else dz - problem.where_finite(dy), du])


register_derivatives(_smooth, _SmoothDerivatives)
register_derivatives(_response, _ResponseDerivatives)
for _op in (_smooth, _response, ops._smooth_scores.default):
    register_vmap(_op)
library.impl(_gradients, _differentiate_gradients, "Autograd")
library.impl(_gradients, _gradients_by_responses, "FuncTorchBatched")
