"""Few long systems, which are solved in partitions."""

import math

import pytest
import torch
from banded_reference import backward_error, multiply, random_bands
from support import assert_close, on, uniform, wide

import torch_sparse_ascend as tsa

M = 30_011
both_ways = pytest.mark.parametrize("transpose", [False, True], ids=["plain", "transposed"])


def solve(device, bands, b, transpose=False):
    *bands, b = on(device, *bands, b)
    return tsa.solve_banded(bands, b, dim=0, transpose=transpose)


@both_ways
@pytest.mark.parametrize(
    "k, m, batch", [(1, M, ()), (2, M, (3,)), (3, 9001, (2,)), (4, 9001, ()), (2, 400_003, ())]
)
def test_recovers_a_known_solution(k, m, batch, transpose, device):
    bands, x = random_bands(k, m, *batch), uniform(m, *batch)
    bands[0][:k] = bands[-1][-k:] = math.nan
    assert_close(
        solve(device, bands, multiply(bands, x, transpose).float(), transpose), x, ulps=100
    )


def test_every_dtype_with_a_shared_matrix(device, dtype):
    bands, x = random_bands(2, 9001, 1, dtype=dtype), uniform(2, 9001, dtype=dtype).T
    assert_close(solve(device, bands, multiply(bands, x).to(dtype)), x, ulps=100)


@both_ways
def test_where_every_other_block_is_singular(transpose, device):
    """Each even row is swapped with the next, so the diagonal is 0 and any cut may split a pair."""
    is_even = torch.arange(M - 1) % 2 == 0
    bands, x = [(~is_even).float(), torch.zeros(M - 1), is_even.float()], uniform(M - 1)
    assert_close(solve(device, bands, multiply(bands, x, transpose).float(), transpose), x)


@both_ways
@pytest.mark.parametrize("fault", ["penalty at the ends", "penalty inside", "one column", "rows"])
def test_badly_scaled(fault, transpose, device):
    m = 5003
    bands, b = random_bands(2, m), uniform(m)
    if fault == "rows":
        scales = 10 ** uniform(m, low=-12, high=12)
        bands = [band * scales for band in bands]
    elif fault == "one column":
        for offset in range(-2, 3):
            bands[2 + offset][2000 - offset] *= 1e8
    else:
        bands[2][[0, -1] if fault == "penalty at the ends" else [3000]] = 1e20
    assert backward_error([*bands, b], solve(device, bands, b, transpose), transpose) < 1e-5


def test_an_indefinite_matrix_has_a_small_residual(device):
    bands, b = [torch.full((M,), value) for value in (1.0, -0.3, 1.0)], uniform(M)
    x = solve(device, bands, b)
    assert (multiply(bands, x) - wide(b)).abs().max() < 1e-5 * x.abs().max().item()


def test_a_singular_system_spoils_only_itself(device):
    bands, x = random_bands(1, 5003, 2), uniform(5003, 2)
    b = multiply(bands, x).float()
    for band in bands:
        band[2000, 0] = 0
    out = solve(device, bands, b)
    assert not out[:, 0].isfinite().all()
    assert_close(out[:, 1], x[:, 1], ulps=100)
