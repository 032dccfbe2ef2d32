import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from support import ROOT, assert_close, assert_compiled_once, leaves, message_of, on, uniform, wide
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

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


@pytest.fixture(params=["without gradients", "with gradients"])
def whittaker(request):
    """The CPU has a method for each."""
    if request.param == "without gradients":
        return tsa.whittaker
    return lambda y, *args, **kwargs: tsa.whittaker(*leaves([y]), *args, **kwargs).detach()


@pytest.mark.parametrize("scale", [1e-20, 1, 1e15])
def test_float32_on_the_co2_record(scale, whittaker, device):
    penalties = [1e-4, 0.37, 100.37, 129600.37, 1000000.37, 1e7]
    weights = uniform(len(CO2), low=0.5, high=1.5)
    lam = torch.tensor(penalties)[:, None] * scale

    z = whittaker(*on(device, CO2.float(), lam, weights * scale))

    w = torch.where(CO2.isnan(), 0, wide(weights)).numpy()
    d = sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(len(w) - 2, len(w)))
    for row, penalty in zip(wide(z), penalties, strict=True):
        expected = spsolve(
            (sparse.diags_array(w) + penalty * d.T @ d).tocsc(), w * CO2.nan_to_num().numpy()
        )
        assert np.abs(row.numpy() - expected).max() < 0.02


def test_a_long_record_in_float32(whittaker, device):
    t = torch.arange(20_000, dtype=torch.float64)
    line = 340 + t / 1000
    y = (line + uniform(len(t)) / 1000).masked_fill(t % 7 == 0, math.nan)
    assert (wide(whittaker(y.float().to(device), 1000000.37)) - line).abs().max() < 0.02


@pytest.mark.parametrize("m", [1, 2, 3, 30])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_matches_dense_along_any_axis(m, dim, whittaker, device):
    y, lam, weights = uniform(3, 4, m), uniform(3, 1, 1, low=1, high=50), uniform(m, low=1, high=2)
    if m > 3:
        y[0, 1, 5:9] = math.nan
    z = whittaker(*on(device, y.movedim(-1, dim), lam.movedim(-1, dim), weights), dim=dim)
    assert_close(z.movedim(dim, -1), dense_smooth(y, lam, weights))
    assert_close(whittaker(y.to(device), 3), dense_smooth(y, torch.tensor([3]), torch.ones(m)))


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
    assert_compiled_once(counter)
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
def test_errors(whittaker):
    y = uniform(3, 5)
    assert "weights is a ndarray" in message_of(TypeError, tsa.whittaker, y, 1, np.ones(5))
    assert "unless dim is -1" in message_of(ValueError, tsa.whittaker, y[0], 1, y.T, dim=0)
    assert message_of(ValueError, whittaker, y, -2) == (
        """whittaker: lam has -2; it must not be negative"""
    )
    assert message_of(ValueError, whittaker, y, 1, -torch.ones(5)) == (
        """whittaker: weights has -1; it must not be negative"""
    )
    assert message_of(ValueError, tsa.whittaker, y, torch.ones(3)) == (
        """whittaker: lam has shape [3]; it must broadcast against y, [3, 5], with size 1 along dim"""
    )
    assert message_of(ValueError, tsa.whittaker, y, 1, torch.ones(3)) == (
        """whittaker: weights has shape [3]; it must broadcast against y, [3, 5], with size 5 along dim"""
    )
    assert message_of(NotImplementedError, tsa.whittaker, y.long(), 1) == (
        """whittaker: y has dtype torch.int64; it must be real floating point"""
    )
    assert "must not be negative" in message_of(ValueError, whittaker, torch.empty(0), -1)
    compiled = torch.compile(tsa.whittaker, fullgraph=True, backend="aot_eager")
    assert "must not be negative" in message_of(ValueError, compiled, y, torch.tensor(-2.0))


def test_a_series_whose_sum_overflows(whittaker, device):
    y = torch.linspace(1e36, 2e36, 500, device=device)
    torch.testing.assert_close(whittaker(y, 10.0), y)


def exactly_smoothed(y, lam, weights):
    """Eliminates the normal equations in rational numbers."""
    m = len(y)
    w = [
        Fraction(0 if math.isnan(value) else weight)
        for value, weight in zip(y, weights, strict=True)
    ]
    rows = [
        [w[i] * (i == j) for j in range(m)] + [w[i] and w[i] * Fraction(y[i])] for i in range(m)
    ]
    for first in range(m - 2):
        for i, left in enumerate((1, -2, 1), first):
            for j, right in enumerate((1, -2, 1), first):
                rows[i][j] += Fraction(lam) * left * right
    for i, pivot in enumerate(rows):
        for row in rows[:i] + rows[i + 1 :]:
            factor = row[i] / pivot[i]
            row[:] = [a - factor * b for a, b in zip(row, pivot, strict=True)]
    return torch.tensor(
        [float(row[-1] / row[i]) for i, row in enumerate(rows)], dtype=torch.float64
    )


@pytest.mark.only("cpu")
@pytest.mark.parametrize("lam", [1e-30, 1e-8, 1, 1e12, 1e30])
@pytest.mark.parametrize("precision", [torch.float32, torch.float64])
def test_accuracy_with_graded_weights_and_gaps_at_both_ends(lam, precision):
    y, weights = (
        1000 + uniform(16, dtype=precision),
        10 ** uniform(16, dtype=precision, low=-6, high=6),
    )
    y[[0, 1, 7, 8, 15]] = math.nan
    expected = exactly_smoothed(y.tolist(), lam, weights.tolist())
    assert_close(tsa.whittaker(y, lam, weights), expected, ulps=2)


@pytest.mark.parametrize("batch", [2, 5, 300])
def test_a_series_without_an_answer_spoils_no_other(batch, whittaker, device):
    y = uniform(12, batch)
    y[:, 0] = math.nan
    z = whittaker(y.to(device), 4, dim=0).cpu()
    assert not z[:, 0].isfinite().any()
    assert_close(z[:, 1:].T, dense_smooth(y[:, 1:].T, torch.tensor([4]), torch.ones(12)))


class Smoother(torch.nn.Module):
    def forward(self, y, lam):
        return tsa.whittaker(y, lam).view(-1)


def test_an_exported_graph_can_be_differentiated_and_mapped(device):
    given = uniform(2, 9), uniform(2, 1, low=1, high=5)
    exported = torch.export.export(Smoother(), tuple(on(device, *given))).module()
    mine, theirs = leaves(on(device, *given)), leaves(map(wide, given))
    expected = dense_smooth(*theirs, torch.ones(9))
    grads = torch.autograd.grad(exported(*mine).square().sum(), mine)
    for got, wanted in zip(
        grads, torch.autograd.grad(expected.square().sum(), theirs), strict=True
    ):
        assert_close(got, wanted, ulps=300)
    mapped = torch.vmap(exported)(*(tensor.to(device)[None] for tensor in given))
    assert_close(mapped, expected.reshape(1, -1))


@pytest.mark.only("cpu")
def test_a_graph_traced_without_gradients_has_them():
    y, lam = uniform(9), torch.tensor(2.0)
    traced = make_fx(lambda y: tsa.whittaker(y, lam))(y)
    y.requires_grad_()
    (expected,) = torch.autograd.grad(dense_smooth(y, lam, torch.ones(9)).square().sum(), y)
    assert_close(*torch.autograd.grad(traced(y).square().sum(), y), expected)
