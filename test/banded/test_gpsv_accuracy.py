"""Componentwise backward error on matrices that defeat elimination, or plain Givens QR."""

import os

import pytest
import torch
from banded_reference import backward_error, bands_of, dominant, gpsv, multiply, random_bands
from support import on, ops, uniform

# The host model is too slow for as many systems as a real device takes.
M, BATCH = 50, 300 if "STAND_IN_CHIP" in os.environ else 20_000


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


def stencil(*numbers):
    return lambda bands: [torch.full_like(b, n) for b, n in zip(bands, numbers, strict=True)]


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
    "dominant": lambda bands: bands,
    "one column by 50": lambda bands: scale_columns(bands, one_row(50)),
    "Gaussian": lambda bands: [torch.randn_like(band) for band in bands],
    "convection": stencil(0, -6, 2, 4, 0),
    "biharmonic": stencil(1, -4, 6, -4, 1),
    "Helmholtz": stencil(0, -1, 1.7, -1, 0),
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


def test_a_small_pivot_whose_row_looks_harmless(device):
    """Only the test on the row of U catches this one."""
    matrix = [[1e-6, 1, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 1]]
    system = [*bands_of(matrix), torch.tensor([[0.7000013], [1.8], [4], [1.1]])]
    assert backward_error(system, gpsv(*on(device, *system))) < 1e-5


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("k", [1, 2, 3, 6])
@pytest.mark.parametrize("is_last_axis", [False, True])
def test_a_system_gets_the_same_bits_whatever_its_neighbours_need(
    k, transpose, is_last_axis, device, dtype
):
    bands, b = random_bands(k, 21, 3, 70, dtype=dtype), uniform(21, 3, 70, dtype=dtype)
    needs_qr = torch.rand(3, 70) < 0.1
    bands[k][0] = bands[k][0].masked_fill(needs_qr, 0)
    bands[k - 1][1] = bands[k + 1][0] = 1

    def solve(pick, stores=False):
        picked = [pick(tensor) for tensor in (*bands, b)]
        picked = [
            t.movedim(0, -1).contiguous().movedim(-1, 0) if is_last_axis else t for t in picked
        ]
        *own, rhs = on(device, *picked)
        factor = ops._banded_factor(own) if stores else None
        return ops._banded_solve(own, rhs, factor, transpose=transpose).cpu()

    x = solve(lambda tensor: tensor)
    assert backward_error([*bands, b], x, transpose) < max(1e-5, torch.finfo(dtype).eps * 4)
    assert torch.equal(solve(lambda tensor: tensor, stores=True), x)
    for kind in needs_qr, ~needs_qr:
        assert torch.equal(solve(lambda tensor, kind=kind: tensor[:, kind]), x[:, kind])
        i, j = kind.nonzero()[0].tolist()
        shared = solve(lambda tensor, i=i, j=j: tensor[:, i, j, None].expand(21, 100))
        assert torch.equal(shared, x[:, i, j, None].expand(21, 100))
