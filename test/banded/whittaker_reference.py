"""The smoother by its normal equations: dense in float64, and banded with 120 decimal digits."""

import decimal
import math
from decimal import Decimal

import torch
from support import wide


def difference_matrix(m, order, positions=None):
    x = torch.arange(m) if positions is None else positions.cpu()
    d = torch.eye(m, dtype=torch.float64)
    for k in range(1, order + 1):
        d = k * d.diff(dim=-2) / (x[..., k:] - x[..., :-k])[..., None].double()
    return d


def dense_system(y, lam, weights, order, positions):
    y = wide(y)
    w = torch.where(y.isnan(), 0, wide(weights))
    d = difference_matrix(y.shape[-1], order, positions)
    return y.nan_to_num(), w, w.diag_embed() + d.mT @ (wide(lam)[..., None] * d)


def dense_smooth(y, lam, weights, order=2, positions=None):
    """Along the last axis."""
    y, w, matrix = dense_system(y, lam, weights, order, positions)
    return (matrix.inverse() @ (w * y)[..., None])[..., 0]


def scores(y, lams, weights, order, positions=None):
    """Generalised cross-validation of one series, in the basis that makes the smoother diagonal."""
    y, weights, d = wide(y), wide(weights), difference_matrix(len(y), order, positions)
    is_sample = ~y.isnan() & (weights > 0)
    # What the gaps can absorb of the differences is not penalised.
    free = torch.linalg.qr(d[:, ~is_sample], mode="complete").Q[:, int((~is_sample).sum()) :]
    roots = weights[is_sample].sqrt()
    _, values, basis = torch.linalg.svd(free.T @ d[:, is_sample] / roots, full_matrices=False)
    removed = 1 / (1 + 1 / (wide(lams)[:, None] * values**2))
    squares = (removed * (basis @ (roots * y[is_sample]))).square().sum(1)
    return is_sample.sum() * squares / removed.sum(1) ** 2


def exact_smooth(y, lam, weights, order, cotangent):
    """For one series: z, and the gradients of sum(cotangent z) by y, lam and the weights."""
    with decimal.localcontext(decimal.Context(prec=120)):
        m, lam = len(y), Decimal(float(lam))
        is_missing = y.isnan()
        y, w, g = (
            [Decimal(number) for number in tensor.tolist()]
            for tensor in (y.nan_to_num(), weights.masked_fill(is_missing, 0), cotangent)
        )
        stencil = [(-1) ** j * math.comb(order, j) for j in range(order + 1)]
        # Row i holds the matrix from its diagonal on, and then the two right-hand sides.
        rows = [[w[i], *[0] * order, w[i] * y[i], g[i]] for i in range(m)]
        products = [
            (i, j - i, lam * a * b)
            for i, a in enumerate(stencil)
            for j, b in enumerate(stencil)
            if j >= i
        ]
        for first in range(m - order):
            for i, offset, product in products:
                rows[first + i][offset] += product
        for i, pivot in enumerate(rows):
            for k, row in enumerate(rows[i + 1 : i + 1 + order], 1):
                factor = pivot[k] / pivot[0]
                for j in range(order + 1 - k):
                    row[j] -= factor * pivot[j + k]
                row[-2] -= factor * pivot[-2]
                row[-1] -= factor * pivot[-1]
        z, q = [0] * (m + order), [0] * (m + order)
        for x, column in (z, -2), (q, -1):
            for i, row in reversed(list(enumerate(rows))):
                x[i] = (row[column] - sum(row[j] * x[i + j] for j in range(1, order + 1))) / row[0]

        def differences(x):
            x = x[:m]
            for _ in range(order):
                x = list(map(Decimal.__sub__, x[1:], x))
            return x

        of_lam = -sum(map(Decimal.__mul__, differences(z), differences(q)))
        results = (
            z[:m],
            map(Decimal.__mul__, w, q),
            [of_lam],
            (q[i] * (y[i] - z[i]) for i in range(m)),
        )
        z, of_y, of_lam, of_weights = (
            torch.tensor(list(map(float, r)), dtype=torch.float64) for r in results
        )
    return z, of_y, of_lam, of_weights.masked_fill(is_missing, 0)
