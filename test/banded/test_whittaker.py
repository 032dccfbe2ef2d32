import math

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from scipy import sparse
from scipy.sparse.linalg import spsolve
from support import ROOT, assert_close, leaves, message_of, on, uniform, wide
from torch._dynamo.testing import CompileCounterWithBackend

import torch_sparse_ascend as tsa

CO2 = torch.tensor(
    np.genfromtxt(ROOT / "examples/data/co2.csv", delimiter=",", skip_header=1)[:, 1]
)


def dense_smooth(y, lam, weights):
    """Along the last axis."""
    y, m = wide(y), y.shape[-1]
    w = torch.where(y.isnan(), 0, wide(weights))
    d = torch.eye(m, dtype=torch.float64).diff(2, dim=0) if m > 2 else torch.zeros(0, m).double()
    matrix = w.diag_embed() + wide(lam)[..., None] * (d.T @ d)
    return (matrix.inverse() @ (w * y.nan_to_num())[..., None])[..., 0]


@pytest.mark.parametrize("scale", [1e-20, 1, 1e15])
def test_float32_on_the_co2_record(scale, device):
    penalties = [1e-4, 0.37, 100.37, 129600.37, 1000000.37, 1e7]
    weights = uniform(len(CO2), low=0.5, high=1.5)
    lam = torch.tensor(penalties)[:, None] * scale

    z = tsa.whittaker(*on(device, CO2.float(), lam, weights * scale))

    w = torch.where(CO2.isnan(), 0, wide(weights)).numpy()
    d = sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(len(w) - 2, len(w)))
    for row, penalty in zip(wide(z), penalties, strict=True):
        expected = spsolve(
            (sparse.diags_array(w) + penalty * d.T @ d).tocsc(), w * CO2.nan_to_num().numpy()
        )
        assert np.abs(row.numpy() - expected).max() < 0.02


def test_a_long_record_in_float32(device):
    t = torch.arange(20_000, dtype=torch.float64)
    line = 340 + t / 1000
    y = (line + uniform(len(t)) / 1000).masked_fill(t % 7 == 0, math.nan)
    assert (wide(tsa.whittaker(y.float().to(device), 1000000.37)) - line).abs().max() < 0.02


@pytest.mark.parametrize("m", [1, 2, 3, 30])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_matches_dense_along_any_axis(m, dim, device):
    y, lam, weights = uniform(3, 4, m), uniform(3, 1, 1, low=1, high=50), uniform(m, low=1, high=2)
    if m > 3:
        y[0, 1, 5:9] = math.nan
    z = tsa.whittaker(*on(device, y.movedim(-1, dim), lam.movedim(-1, dim), weights), dim=dim)
    assert_close(z.movedim(dim, -1), dense_smooth(y, lam, weights))
    assert_close(tsa.whittaker(y.to(device), 3), dense_smooth(y, torch.tensor([3]), torch.ones(m)))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_types_round_once(half, device):
    y = uniform(4, 20, dtype=half).to(device)
    assert torch.equal(tsa.whittaker(y, 1e6), tsa.whittaker(y.float(), 1e6).to(half))


@pytest.mark.parametrize("penalty, has_gaps", [(0.0, False), (7.0, True)])
def test_derivatives(penalty, has_gaps, device):
    y, lam, weights = uniform(2, 9), torch.full((2, 1), penalty), uniform(2, 9, low=1, high=2)
    y[0, 4] = weights[0, 4] = math.nan if has_gaps else 1
    mine, theirs, cotangent = (
        leaves(on(device, y, lam, weights)),
        leaves(map(wide, (y, lam, weights))),
        uniform(2, 9),
    )

    grads = torch.autograd.grad(tsa.whittaker(*mine), mine, cotangent.to(device))

    expected = torch.autograd.grad(dense_smooth(*theirs), theirs, wide(cotangent))
    for got, wanted in zip(grads, expected, strict=True):
        torch.testing.assert_close(wide(got), wanted, rtol=1e-4, atol=1e-5)
    hessians = [
        torch.func.hessian(lambda lam, f=f, y=y, w=w: f(y, lam, w).square().sum())(lam)
        for f, (y, lam, w) in [(tsa.whittaker, mine), (dense_smooth, theirs)]
    ]
    assert_close(*hessians, ulps=1000)


def test_compiles_once_and_maps(device, backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(tsa.whittaker, backend=counter, fullgraph=True, dynamic=True)
    for shape, lam in [((3, 11), 2.5), ((5, 40), 70.0)]:
        y, weights = on(device, uniform(*shape), uniform(*shape, low=1, high=2))
        assert_close(compiled(y, lam, weights), tsa.whittaker(y, lam, weights))
    assert counter.frame_count == 1
    assert_close(
        torch.vmap(tsa.whittaker)(y, weights[:, 0], weights),
        tsa.whittaker(y, weights[:, :1], weights),
    )


def test_no_samples(device):
    assert tsa.whittaker(*on(device, torch.ones(0), torch.ones(3, 1), torch.ones(0))).shape == (
        3,
        0,
    )


@pytest.mark.only("cpu")
def test_errors():
    y = uniform(3, 5)
    assert "weights is a ndarray" in message_of(TypeError, tsa.whittaker, y, 1, np.ones(5))
    assert "unless dim is -1" in message_of(ValueError, tsa.whittaker, y[0], 1, y.T, dim=0)
    assert_expected_inline(
        message_of(ValueError, tsa.whittaker, y, -2),
        """whittaker: lam has -2; it must not be negative""",
    )
    assert_expected_inline(
        message_of(ValueError, tsa.whittaker, y, 1, -torch.ones(5)),
        """whittaker: weights has -1; it must not be negative""",
    )
    assert_expected_inline(
        message_of(ValueError, tsa.whittaker, y, torch.ones(3)),
        """whittaker: lam has shape [3]; it must broadcast against y, [3, 5], with size 1 along dim""",
    )
    assert_expected_inline(
        message_of(ValueError, tsa.whittaker, y, 1, torch.ones(3)),
        """whittaker: weights has shape [3]; it must broadcast against y, [3, 5], with size 5 along dim""",
    )
    assert_expected_inline(
        message_of(NotImplementedError, tsa.whittaker, y.long(), 1),
        """whittaker: y has dtype torch.int64; it must be real floating point""",
    )
    compiled = torch.compile(tsa.whittaker, fullgraph=True, backend="aot_eager")
    assert "must not be negative" in message_of(ValueError, compiled, y, torch.tensor(-2.0))


def test_a_series_whose_sum_overflows(device):
    y = torch.linspace(1e36, 2e36, 500, device=device)
    torch.testing.assert_close(tsa.whittaker(y, 10.0), y)
