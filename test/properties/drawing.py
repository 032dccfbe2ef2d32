"""Seeded cases. Hypothesis would spend more time on drawing one than the ops and references take."""

import math
import os
import random

import pytest
import torch
from support import uniform

CASES = int(os.environ.get("PROPERTY_CASES", 60))
FIRST_SEED = int(os.environ.get("PROPERTY_SEED", 0))

HALVES = [torch.float16, torch.bfloat16]
REALS = [torch.float32, torch.float32, torch.float64, *HALVES]
DTYPES = [*REALS, torch.complex64, torch.complex128]


def for_drawn_cases(check_case):
    """Makes a test of `check_case(draw)`."""

    @pytest.mark.only("cpu")
    def test():
        threads = torch.get_num_threads()
        try:
            for seed in range(FIRST_SEED, FIRST_SEED + CASES):
                # Each change restarts a thread pool, so neighbouring seeds share a count.
                if torch.get_num_threads() != (count := (2, 1, 3, 5)[seed // 16 % 4]):
                    torch.set_num_threads(count)
                torch.default_generator.manual_seed(seed)
                try:
                    check_case(Draw(f"{check_case.__name__} {seed}"))
                except (Exception, pytest.fail.Exception) as error:
                    raise AssertionError(f"PROPERTY_SEED={seed} PROPERTY_CASES=1") from error
        finally:
            torch.set_num_threads(threads)

    return test


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.choice(DTYPES)
        # Enough for several threads, blocks and panels.
        self.is_large = self.chance(0.04)

    def chance(self, probability=0.5):
        return self.random() < probability

    def flags(self, *names):
        return {name: self.chance() for name in names}

    def size(self, largest=40):
        """Small ones are the likeliest, and 0 occurs."""
        return 0 if self.chance(0.04) else int((largest + 1) ** self.random())

    def batch(self, largest=5):
        return [self.size(largest) for _ in range(self.choice([0, 0, 0, 1, 1, 2]))]

    def within(self, batch, keep_rank=False):
        """A shape that broadcasts to `batch`."""
        sizes = [1 if self.chance(0.25) else size for size in batch]
        return sizes if keep_rank or self.chance(0.7) else sizes[self.randint(0, len(sizes)) :]

    def number(self):
        if self.dtype.is_complex and self.chance():
            return complex(self.uniform(-2, 2), self.uniform(-2, 2))
        return self.choice([1, 1, 0, -1, self.uniform(-2, 2)])

    def tensor(self, *shape):
        """Entries within the unit square; at times some are subnormal, or an axis is expanded."""
        tensor = uniform(*shape, dtype=self.dtype)
        if self.chance(0.15):
            small = self.choice([0.0, -0.0, torch.finfo(self.dtype).tiny / 8])
            tensor = tensor.masked_fill(torch.rand(shape) < 0.3, small)
        return self.expanded(tensor, range(len(shape)))

    def expanded(self, tensor, axes):
        if not (axes and tensor.numel() and self.chance(0.15)):
            return tensor
        return tensor.narrow(self.choice(axes), 0, 1).expand(tensor.shape)

    def view(self, tensor):
        """The same numbers in another layout, with NaN or a wild index in its gaps."""
        if self.chance(0.4) or 0 in tensor.stride():
            return tensor
        is_index = not (tensor.is_floating_point() or tensor.is_complex())
        strides, span = [0] * tensor.dim(), self.choice([1, 1, 1, 2, 3])
        for axis in self.sample(range(tensor.dim()), tensor.dim()):
            strides[axis] = span
            span = span * max(tensor.shape[axis], 1) + self.choice([0, 0, 0, 1, 5])
        offset = self.choice([0, 0, 1, 3])
        # The memory ends with the last entry, so that AddressSanitizer sees a step beyond it.
        end = (
            offset + 1 + sum(s * max(n - 1, 0) for s, n in zip(strides, tensor.shape, strict=True))
        )
        memory = tensor.new_full((end,), -(2**30) if is_index else math.nan)
        view = memory.as_strided(tensor.shape, strides, offset)
        view = view.conj() if self.chance(0.3) else view
        view = torch._neg_view(view) if self.chance(0.1) and not is_index else view
        return view.copy_(tensor)
