"""How a user would get each result from torch alone. In float64 these are also the references.

Bands are [m, *batch] and indexed by row.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def dense_matrices(bands: Sequence[Tensor]) -> Tensor:
    """[*batch, m, m], periodic."""
    identity = torch.eye(len(bands[0]), dtype=bands[0].dtype, device=bands[0].device)
    shifts = torch.stack([identity.roll(j - len(bands) // 2, 1) for j in range(len(bands))])
    return torch.einsum("ji...,jik->...ik", torch.stack(list(bands)), shifts)


def eliminate(bands: Sequence[Tensor], b: Tensor) -> list[list[Tensor]]:
    """Gaussian elimination of dominant matrices. Gives each row of U, followed by its b."""
    k, done = len(bands) // 2, list[list[Tensor]]()
    for i, entries in enumerate(zip(*(tensor.unbind() for tensor in (*bands, b)), strict=True)):
        row = list(entries)
        for j in range(max(k - i, 0), k):
            above = done[i - k + j]
            factor = row[j] / above[0]
            for target, source in (
                *zip(range(j + 1, j + k + 1), above[1:], strict=False),
                (-1, above[-1]),
            ):
                row[target] = torch.addcmul(row[target], factor, source, value=-1)
        done.append(row[k:])
    return done


def solve_banded(*system: Tensor) -> Tensor:
    solution: list[Tensor] = []
    for pivot, *upper, rest in reversed(eliminate(system[:-1], system[-1])):
        for entry, known in zip(upper, reversed(solution), strict=False):
            rest = torch.addcmul(rest, entry, known, value=-1)
        solution.append(rest / pivot)
    return torch.stack(solution[::-1])


def solve_periodic(*system: Tensor) -> Tensor:
    x: Tensor = torch.linalg.solve(dense_matrices(system[:-1]), system[-1].T.unsqueeze(-1))
    return x.squeeze(-1).T


def log_determinant(*bands: Tensor) -> Tensor:
    return torch.stack([row[0] for row in eliminate(bands, bands[0])]).abs().log().sum(0)


def banded_matvec(*system: Tensor) -> Tensor:
    *bands, x = system
    k = len(bands) // 2
    padded, out = torch.constant_pad_nd(x, [0, 0] * (x.dim() - 1) + [k, k]), bands[k] * x
    for j, band in enumerate(bands):
        out = out if j == k else torch.addcmul(out, band, padded[j : j + len(x)])
    return out


def whittaker(y: Tensor, weights: Tensor, lam: float) -> Tensor:
    second = torch.eye(len(y), dtype=y.dtype).diff(n=2, dim=0)
    penalty = (lam * second.T @ second).to(y.device)
    bands = [penalty.roll(-j, 1).diagonal()[:, None] for j in range(-2, 3)]
    return solve_banded(*bands[:2], bands[2] + weights, *bands[3:], weights * y)


def spmm(row: Tensor, col: Tensor, rows: int, values: Tensor, x: Tensor) -> Tensor:
    terms = (values if x.dim() == 1 else values[:, None]) * x.index_select(0, col)
    return x.new_zeros(rows, *x.shape[1:]).index_add(0, row, terms)


def sddmm(row: Tensor, col: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return (a.index_select(0, row) * b.T.index_select(0, col)).sum(1)


def to_dense(row: Tensor, col: Tensor, m: int, values: Tensor) -> Tensor:
    return values.new_zeros(m * m).index_add(0, row * m + col, values).view(m, m)


def trmm(a: Tensor, b: Tensor) -> Tensor:
    return a.tril() @ b


def triangular_solve(a: Tensor, b: Tensor) -> Tensor:
    x: Tensor = torch.linalg.solve_triangular(a, b, upper=False)
    return x
