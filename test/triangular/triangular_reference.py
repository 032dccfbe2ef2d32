"""Dense references that are differentiable, and well-conditioned test triangles."""

import itertools
import math

import pytest
import torch
from support import uniform, wide

FLAGS = ("upper", "left", "transpose", "unitriangular")
VARIANTS = [
    dict(zip(FLAGS, bits, strict=True)) for bits in itertools.product([False, True], repeat=4)
]

every_variant = pytest.mark.parametrize(
    "variant",
    VARIANTS,
    ids=lambda variant: "-".join(flag for flag in FLAGS if variant[flag]) or "none",
)
both_ops = pytest.mark.parametrize("name", ["trmm", "triangular_solve"])


def used(m, upper, unitriangular=False, **_):
    ones = torch.ones(m, m, dtype=torch.bool)
    return ones.triu(int(unitriangular)) if upper else ones.tril(-int(unitriangular))


def triangle(*shape, dtype=torch.float32, **variant):
    """Of shape [*batch, m, m] given (*batch, m), with NaN wherever it must not be read."""
    m = shape[-1]
    a = uniform(*shape, m, dtype=dtype) / max(m, 1) ** 0.75 + 2 * torch.eye(m, dtype=dtype)
    return a.masked_fill(~used(m, **variant), math.nan)


def operand(*shape, dtype=torch.float32, left=True, **_):
    """Given (*batch, m, n), and with m last for the right side."""
    return uniform(*shape if left else (*shape[:-2], shape[-1], shape[-2]), dtype=dtype)


def reference(name, a, b, *, upper, left=True, transpose=False, unitriangular=False, alpha=1):
    m = a.shape[-1]
    matrix = wide(a).where(used(m, upper, unitriangular), 0) + unitriangular * torch.eye(m)
    matrix = matrix.mT if transpose else matrix
    if name == "triangular_solve" and m > 100:
        matrix = torch.linalg.solve_triangular(
            matrix, torch.eye(m).to(matrix), upper=upper != transpose
        )
    elif name == "triangular_solve":
        # torch's own solves have a wrong second forward derivative.
        matrix = matrix.inverse()
    return alpha * (matrix @ wide(b) if left else wide(b) @ matrix)
