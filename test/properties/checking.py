"""Compares a function of some tensors with its float64 reference, in one way drawn from several."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from drawing import HALVES, Draw
from support import leaves, uniform, wide


def assert_near(actual, expected, ulps=60, unit=1.0, rounds_once=True):
    """Errors are relative to the largest entry, or to `unit` where all have cancelled."""
    assert actual.shape == expected.shape
    if expected.numel() == 0:
        return
    own, size = torch.finfo(actual.dtype), expected.abs()
    scale = max(size.max().item(), unit)
    allowed = ulps * min(own.eps, 2**-23) * scale
    if actual.dtype in HALVES:
        allowed += own.eps * (0.51 * (size + own.tiny) if rounds_once else 6 * max(scale, own.tiny))
    error = (wide(actual) - expected).abs()
    assert (error <= allowed).all(), f"{actual.dtype} is off by {error.max():g} in {scale:g}"


def have_equal_numbers(a, b):
    return bool(((a == b) | (a.isnan() & b.isnan())).all())


def gradients(out, inputs, weights, **options):
    if not out.requires_grad:
        return [torch.zeros_like(tensor) for tensor in inputs]
    return torch.autograd.grad(out, inputs, weights, materialize_grads=True, **options)


@dataclass
class Comparison:
    draw: Draw
    function: Callable
    reference: Callable
    inputs: list
    # Which results the first poison may reach. By default, just the NaNs of the reference.
    reach: Callable | None = None
    poisons: tuple = (math.nan, math.nan, math.inf, -math.inf)
    # The function is linear in these inputs together.
    linear: tuple = (-1,)
    ulps: int = 60
    dtype: torch.dtype | None = None
    has_second_derivatives: bool = True

    def check(self):
        ways = [self.values, self.backward, self.backward, self.backward, self.non_finite] * 2
        ways += [self.subnormal, self.misfit]
        if not self.draw.is_large:
            ways += [self.forward, self.mapped] + [self.second] * self.has_second_derivatives
        way = self.draw.choice(ways)
        with torch.set_grad_enabled(way in (self.backward, self.second) or self.draw.chance(0.7)):
            way()

    def views(self, inputs=None):
        return [self.draw.view(tensor) for tensor in inputs or self.inputs]

    def expected(self, inputs=None):
        return self.reference(*map(wide, inputs or self.inputs))

    def values(self):
        given = self.views()
        before = [tensor.clone() for tensor in given]
        out = self.function(*given)
        assert out.dtype == (self.dtype or self.draw.dtype)
        assert_near(out, self.expected(before), self.ulps)
        assert all(map(have_equal_numbers, given, before))
        assert torch.equal(self.function(*given), out)

    def assert_derivatives(self, actual, expected, terms):
        for own, other in zip(actual, expected, strict=True):
            unit = math.sqrt(max(terms / max(own.numel(), 1), 1))
            assert_near(own, other, 4 * self.ulps, unit, rounds_once=False)

    def both_with_leaves(self):
        given, exact = self.views(), leaves(map(wide, self.inputs))
        chosen = self.draw.sample(range(len(given)), self.draw.randint(1, len(given)))
        given = [t.detach().requires_grad_(i in chosen) for i, t in enumerate(given)]
        out, expected = self.function(*given), self.reference(*exact)
        assert_near(out.detach(), expected.detach(), self.ulps)
        weights = self.draw.view(self.draw.expanded(like(out), range(out.dim())))
        return (
            (out, [given[i] for i in chosen], weights),
            (expected, [exact[i] for i in chosen], wide(weights)),
        )

    def terms(self, out):
        return max(tensor.numel() for tensor in (out, *self.inputs))

    def backward(self):
        own, exact = self.both_with_leaves()
        self.assert_derivatives(gradients(*own), gradients(*exact), self.terms(own[0]))

    def second(self):
        own, exact = self.both_with_leaves()
        directions = [like(tensor) for tensor in own[1]]

        def twice(out, inputs, weights):
            first = gradients(out, inputs, weights, create_graph=True)
            total = sum((g * d).real.sum() for g, d in zip(first, directions, strict=True))
            return gradients(total, inputs, None)

        self.assert_derivatives(twice(*own), twice(*exact), 16 * self.terms(own[0]))

    def forward(self):
        # torch's dual tensors cannot be expanded, and it fails to view a conj or neg one.
        inputs = [tensor.contiguous() for tensor in self.inputs]
        given = tuple(view.resolve_neg().resolve_conj() for view in self.views(inputs))
        tangents = [like(tensor) for tensor in inputs]
        _, own = torch.func.jvp(self.function, given, tuple(tangents))
        _, exact = torch.func.jvp(
            self.reference, *(tuple(map(wide, t)) for t in (inputs, tangents))
        )
        self.assert_derivatives([own], [exact], self.terms(own))

    def mapped(self):
        index = self.draw.randrange(len(self.inputs))
        items = [self.inputs[index], self.inputs[index] * 1.25]
        axes = [None] * len(self.inputs)
        axes[index] = self.draw.randint(0, items[0].dim())
        given = self.views(self.replaced(index, torch.stack(items, axes[index])))
        expected = torch.stack([self.expected(self.replaced(index, item)) for item in items])
        assert_near(torch.vmap(self.function, tuple(axes))(*given), expected, self.ulps)

    def replaced(self, index, tensor):
        return [tensor if i == index else other for i, other in enumerate(self.inputs)]

    def non_finite(self):
        index = self.draw.randrange(len(self.inputs))
        tensor, poison = self.inputs[index], self.draw.choice(self.poisons)
        place = torch.arange(tensor.numel()).view(tensor.shape) == self.draw.randrange(
            max(tensor.numel(), 1)
        )
        out = self.function(*self.views(self.replaced(index, tensor.masked_fill(place, poison))))
        marked = map(wide, self.replaced(index, tensor.masked_fill(place, self.poisons[0])))
        reached = self.reach(*marked) if self.reach else self.reference(*marked).isnan()
        expected = self.expected()
        assert_near(out.masked_fill(reached, 0), expected.masked_fill(reached, 0), self.ulps)
        if math.isnan(poison) and reached.any():
            is_lost = ~out[reached].isfinite()
            assert is_lost.any() if self.reach else is_lost.all()

    def subnormal(self):
        tiny, inputs = torch.finfo(self.draw.dtype).tiny, list(self.inputs)
        for index in self.linear:
            inputs[index] = inputs[index] * tiny
        out = self.function(*self.views(inputs))
        assert_near(out, self.expected(inputs), self.ulps, tiny if self.linear else 1.0)

    def misfit(self):
        """An argument of another shape or dtype gives the right result, or a documented error."""
        index = self.draw.randrange(len(self.inputs))
        shape, dtype = list(self.inputs[index].shape), self.inputs[index].dtype
        if self.draw.chance(0.25):
            dtype = self.draw.choice([torch.float64, torch.int64, torch.bool, torch.complex64])
        elif shape and self.draw.chance(0.7):
            axis = self.draw.randrange(len(shape))
            shape[axis] = self.draw.choice([0, 1, shape[axis] // 2, shape[axis] + 1])
        else:
            shape = self.draw.choice([shape[1:], shape[:-1], [], [2, *shape]])
        # The old numbers, repeated or cut to the new shape, keep a system well conditioned.
        old = self.inputs[index]
        misfit = converted(old, dtype) if shape == list(old.shape) else resized(old, shape)
        inputs = self.replaced(index, misfit)
        try:
            out = self.function(*inputs)
        except (ValueError, TypeError, NotImplementedError) as error:
            assert "; " in str(error), "a message says what is needed"
            return
        self.assert_taken_rightly(out, inputs)

    def assert_taken_rightly(self, out, inputs):
        # Whole numbers and other precisions are taken in the dtype of the rest.
        pairs = zip(inputs, self.inputs, strict=True)
        expected = self.expected([converted(tensor, old.dtype) for tensor, old in pairs])
        if not (out.is_floating_point() or out.is_complex()):
            assert torch.equal(out, converted(expected, out.dtype))
        elif expected.isfinite().all():
            assert_near(out, expected, self.ulps, rounds_once=False)
        else:
            # Whole numbers have made a system singular.
            assert out.shape == expected.shape and not out.isfinite().all()


def converted(tensor, dtype):
    return (tensor if dtype.is_complex else tensor.real).to(dtype)


def resized(tensor, shape):
    if tensor.numel() == 0:
        return tensor.new_ones(shape)
    while tensor.dim() != len(shape):
        drops_last = list(tensor.shape[:-1]) == shape
        tensor = tensor[None] if tensor.dim() < len(shape) else tensor.select(-drops_last, 0)
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % max(tensor.shape[axis], 1))
    return tensor


def like(tensor):
    return uniform(*tensor.shape, dtype=tensor.dtype)
