"""float32 against exact arithmetic, where the normal equations have no correct digit."""

import itertools
import math

import pytest
import torch
from support import leaves, on, uniform, wide
from whittaker_reference import exact_smooth, scores

import torch_sparse_ascend as tsa


def draw_series(m, shape, gap, weighting):
    s = torch.linspace(0, 1, m)
    y = {
        "sine": (6 * s).sin(),
        "line": 3 + 2 * s,
        "decay": 200 + 300 * (-3 * s).exp() + 2 * torch.randn(m),
        "walk": torch.randn(m).cumsum(0),
    }[shape]
    weights = {
        "even": torch.ones(m),
        "asymmetric": torch.where(torch.rand(m) < 0.5, 0.01, 0.99),
        "tiny": 1e-20 * uniform(m, low=1, high=2),
        "huge": 1e15 * uniform(m, low=0.5, high=1),
        "pinned": torch.where(torch.rand(m) < 0.02, 1e15, 1.0),
        "muted": torch.where(torch.rand(m) < 0.5, 1e-20, 1.0),
        "graded": 10 ** uniform(m, low=-20, high=15),
    }[weighting]
    place, length = gap
    first = {"start": 0, "middle": (m - length) // 2, "end": m - length}[
        place.removeprefix("unweighted ")
    ]
    (weights if "unweighted" in place else y)[first : first + length] = (
        0 if "unweighted" in place else math.nan
    )
    return y, weights


def check(device, m, order, cases, gradients=True):
    """Each case is (shape, gap, weighting, lam). They go through the op as one batch."""
    y, weights = map(torch.stack, zip(*(draw_series(m, *case[:3]) for case in cases), strict=True))
    lam, cotangent = torch.tensor([[case[3]] for case in cases]), torch.randn(len(cases), m)
    given = leaves(on(device, y, lam, weights))

    z = tsa.whittaker(*given, order=order)
    got = [z, *(torch.autograd.grad(z, given, cotangent.to(device)) if gradients else ())]

    limits = [5e-4, 1e-2, 1e-2, 1e-2] if order == 2 or device == "cpu" else [1e-2]
    for i, case in enumerate(cases):
        expected = exact_smooth(y[i], lam[i], weights[i], order, cotangent[i])
        # float32 cannot hold less than this.
        errors = [
            ((wide(a[i]) - b).abs().max() / b.abs().max().clamp(min=1e-35)).item()
            for a, b in zip(got, expected, strict=False)
        ]
        assert all(e <= limit for e, limit in zip(errors, limits, strict=False)), (case, errors)


ORDERS = pytest.mark.parametrize("order", [1, 2, 3])


@ORDERS
@pytest.mark.parametrize("m", [46, 512, 1000])
def test_every_mix_of_gap_weights_and_penalty(m, order, device):
    gaps = [
        ("start", 0),
        *((place, m // 2) for place in ("start", "middle", "end", "unweighted middle")),
    ]
    weightings = ["even", "asymmetric", "tiny", "huge", "pinned", "muted"]
    # At order 3, float32 cannot follow weights that leap by 35 decades from point to point.
    weightings += ["graded"] * (order < 3 or device == "cpu")
    mixes = itertools.product(gaps, weightings, [1e-4, 1e2, 1e7, 1e12])
    check(device, m, order, [(("decay", "walk")[i % 3 % 2], *mix) for i, mix in enumerate(mixes)])


@ORDERS
def test_gaps_of_five_thousand_points(order, device):
    cases = [
        ("decay", (place, 5000), weighting, lam)
        for place in ("start", "middle", "end")
        for weighting, lam in [("even", 1e-4), ("asymmetric", 1e10), ("huge", 1e2), ("tiny", 1e12)]
    ]
    check(device, 10_000, order, cases)


@ORDERS
def test_a_hundred_thousand_points(order, device):
    cases = [
        ("decay", ("start", 0), "asymmetric", 1e12),
        ("walk", ("end", 50_000), "even", 1e4),
        ("decay", ("start", 5000), "tiny", 1e12),
    ]
    check(device, 100_000, order, cases, gradients=order == 2 or device == "cpu")


@ORDERS
@pytest.mark.parametrize("m", [1000, 10_000])
def test_series_without_noise(m, order, device):
    """Their residuals are the rounding of y, so gradients by lam and the weights need float64."""
    gaps = [("start", 0), ("start", m // 5), ("end", m // 5), ("middle", m // 2)]
    cases = list(itertools.product(["sine", "line"], gaps, ["even"], [100.0, 1e11]))
    check(device, m, order, cases, gradients=device == "cpu")


@pytest.mark.parametrize("lam", [0.0, 1e-4])
@pytest.mark.parametrize("route", ["backward", "create_graph", "forward mode"])
def test_the_derivative_by_a_penalty_that_only_fills_gaps(lam, route, device):
    y, weights = draw_series(600, "decay", ("middle", 200), "asymmetric")
    cotangent = torch.randn(600)
    expected = exact_smooth(y, lam or 1e-30, weights, 2, cotangent)[2]
    y, weights, cotangent, lam = on(device, y, weights, cotangent, torch.tensor(lam))

    def loss(lam):
        return (tsa.whittaker(y, lam, weights) * cotangent).sum()

    if route == "forward mode":
        got = torch.func.jvp(loss, (lam,), (torch.ones_like(lam),))[1]
    else:
        lam.requires_grad_()
        (got,) = torch.autograd.grad(loss(lam), lam, create_graph=route == "create_graph")
    assert got.item() == pytest.approx(expected.item(), rel=1e-2)


@ORDERS
@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.only("cpu")
def test_matches_whittaker_eilers(order, is_even):
    import whittaker_eilers  # a machine that is borrowed for its accelerator may lack it

    y, weights = draw_series(300, "walk", ("unweighted middle", 30), "asymmetric")
    positions = None if is_even else uniform(300, low=0.2, high=3).cumsum(0)
    # Its divided differences lack the factor order!.
    lam = 50.0 * (1 if is_even else math.factorial(order) ** 2)
    peer = whittaker_eilers.WhittakerSmoother(
        lam, order, 300, None if is_even else positions.tolist(), weights.tolist()
    )
    z = tsa.whittaker(y, 50.0, weights, order=order, positions=positions)
    torch.testing.assert_close(z.cpu(), torch.tensor(peer.smooth(y.tolist())), rtol=0, atol=1e-3)


@ORDERS
@pytest.mark.parametrize("m, is_even", [(12, True), (46, True), (46, False), (600, True)])
def test_the_chosen_penalty_scores_within_a_fifth_of_a_percent(m, is_even, order, device):
    count = 60 if m < 100 else 12
    s, column = torch.linspace(0, 1, m), torch.empty(count, 1)
    # A slow wave and a fast one give the score two valleys.
    y = 300 + (6 * s).sin() + column.uniform_(0, 0.5) * (m / 1.5 * s).sin()
    y = y + 10 ** column.uniform_(-2, 0.5) * torch.randn(count, m)
    y[::3, 1::5] = math.nan
    weights = uniform(count, m, low=0.2, high=1) * 10 ** column.uniform_(-12, 12)
    weights[1::3, m // 2 : m // 2 + m // 6] = 0
    positions = None if is_even else uniform(m, low=2, high=30).cumsum(0)

    chosen = tsa.whittaker_lam(*on(device, y, weights), order=order, positions=positions).cpu()

    assert chosen.shape == (count, 1)
    for series, lam, w in zip(y, chosen, weights, strict=True):
        everywhere = w.max().double() * torch.logspace(-10, 30, 2000, dtype=torch.float64)
        all_scores = scores(series, torch.cat([lam.double(), everywhere]), w, order, positions)
        assert all_scores[0] <= 1.002 * all_scores.min()
