"""Componentwise backward error on badly scaled matrices, where plain Givens QR reaches 1."""

import pytest
import torch
from banded_reference import backward_error, dominant, gpsv, multiply
from support import on, uniform

M, BATCH = 50, 300


def powers_of_ten(low, high):
    return 10 ** uniform(M, BATCH, dtype=torch.float64, low=low, high=high)


def one_row(value):
    scales = torch.ones(M, BATCH, dtype=torch.float64)
    scales[torch.arange(BATCH) % M, torch.arange(BATCH)] = value
    return scales


def scale_columns(bands, scales):
    return [band * scales.roll(-offset, 0) for offset, band in enumerate(bands, -2)]


def penalty_rows(bands):
    for row in (0, M // 2, -1):
        bands[2][row] = powers_of_ten(8, 30)[0]
    return bands


def equilibrate_rows(bands):
    largest = torch.stack(bands).abs().amax(0)
    return [band / largest for band in bands]


def zero_diagonal(bands):
    """Swaps each even row with the next, which leaves zeros all along the diagonal."""
    zero = torch.zeros_like(bands[0])
    even = (torch.arange(M) % 2 == 0)[:, None]
    return [
        bands[0],
        bands[1].where(even, bands[2]),
        zero,
        bands[2].where(even, bands[3]),
        bands[4],
    ]


FAMILIES = {
    "penalty rows": penalty_rows,
    "rows by 1e±12": lambda bands: [
        band * scales for scales in [powers_of_ten(-12, 12)] for band in bands
    ],
    "columns by 1e±4": lambda bands: scale_columns(bands, powers_of_ten(-4, 4)),
    "one column by 1e8": lambda bands: scale_columns(bands, one_row(1e8)),
    "one column by 1e-8": lambda bands: scale_columns(bands, one_row(1e-8)),
    "one column by 1e8, rows equilibrated": lambda bands: equilibrate_rows(
        scale_columns(bands, one_row(1e8))
    ),
    "one column by 1e12": lambda bands: scale_columns(bands, one_row(1e12)),
    "one column by 1e20": lambda bands: scale_columns(bands, one_row(1e20)),
    "columns by 1e±12": lambda bands: scale_columns(bands, powers_of_ten(-12, 12)),
    "all by 1e-30": lambda bands: [band * 1e-30 for band in bands],
    "all by 1e30": lambda bands: [band * 1e30 for band in bands],
    "zero diagonal": zero_diagonal,
}


def worst_error(family, transpose, rhs, device, precision=torch.float32):
    *bands, b = dominant(M, BATCH, dtype=torch.promote_types(precision, torch.float64))
    bands = [band.to(precision) for band in FAMILIES[family](bands)]
    b = (multiply(bands, b, transpose) if rhs == "from x" else b).to(precision)
    x = gpsv(*on(device, *bands, b), transpose=transpose)
    return backward_error([*bands, b], x, transpose)


every_case = pytest.mark.parametrize(
    "family, transpose, rhs",
    [(f, t, rhs) for f in FAMILIES for t in (False, True) for rhs in ("from x", "random")],
)


@every_case
def test_float32(family, transpose, rhs, device):
    assert worst_error(family, transpose, rhs, device) < 1e-5


@pytest.mark.only("cpu", "cuda")
@every_case
def test_other_precisions(family, transpose, rhs, device):
    assert worst_error(family, transpose, rhs, device, torch.complex64) < 1e-5
    assert worst_error(family, transpose, rhs, device, torch.float64) < 2e-14


@pytest.mark.only("npu")
@every_case
def test_with_rough_roots_and_flushed_subnormals(family, transpose, rhs):
    import stand_in

    with stand_in.configure(perturb_ulp=True, flush_subnormals=True):
        assert worst_error(family, transpose, rhs, "npu") < 1e-5
