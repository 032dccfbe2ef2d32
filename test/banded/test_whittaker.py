import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from support import ROOT, assert_close, assert_compiled_once, leaves, message_of, on, uniform, wide
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from whittaker_reference import dense_smooth

from torch_sparse_ascend import whittaker, whittaker_lam

CO2 = torch.tensor(
    np.genfromtxt(ROOT / "examples/data/co2.csv", delimiter=",", skip_header=1)[:, 1]
)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e15])
def test_float32_on_the_co2_record(scale, device):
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


def test_a_long_record_in_float32(device):
    t = torch.arange(20_000, dtype=torch.float64)
    line = 340 + t / 1000
    y = (line + uniform(len(t)) / 1000).masked_fill(t % 7 == 0, math.nan)
    assert (wide(whittaker(y.float().to(device), 1000000.37)) - line).abs().max() < 0.02


@pytest.mark.parametrize("m", [1, 2, 3, 30])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_matches_dense_along_any_axis(m, dim, device):
    y, lam, weights = uniform(3, 4, m), uniform(3, 1, 1, low=1, high=50), uniform(m, low=1, high=2)
    if m > 3:
        y[0, 1, 5:9] = math.nan
    z = whittaker(*on(device, y.movedim(-1, dim), lam.movedim(-1, dim), weights), dim=dim)
    assert_close(z.movedim(dim, -1), dense_smooth(y, lam, weights))
    assert_close(whittaker(y.to(device), 3), dense_smooth(y, torch.tensor([3]), torch.ones(m)))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_types_round_once(half, device):
    y = uniform(4, 20, dtype=half).to(device)
    assert torch.equal(whittaker(y, 1e6), whittaker(y.float(), 1e6).to(half))


@pytest.mark.parametrize("penalty, has_gaps", [(0.0, False), (7.0, True)])
def test_derivatives(penalty, has_gaps, device):
    y, lam, weights = uniform(2, 9), torch.full((2, 1), penalty), uniform(2, 9, low=1, high=2)
    y[0, 4] = weights[0, 4] = math.nan if has_gaps else 1
    mine, theirs, cotangent = (
        leaves(on(device, y, lam, weights)),
        leaves(map(wide, (y, lam, weights))),
        uniform(2, 9),
    )

    grads = torch.autograd.grad(whittaker(*mine), mine, cotangent.to(device))

    expected = torch.autograd.grad(dense_smooth(*theirs), theirs, wide(cotangent))
    for got, wanted in zip(grads, expected, strict=True):
        torch.testing.assert_close(wide(got), wanted, rtol=1e-4, atol=1e-5)
    hessians = [
        torch.func.hessian(lambda lam, f=f, y=y, w=w: f(y, lam, w).square().sum())(lam)
        for f, (y, lam, w) in [(whittaker, mine), (dense_smooth, theirs)]
    ]
    assert_close(*hessians, ulps=1000)


def test_compiles_once_and_maps(device, backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(whittaker, backend=counter, fullgraph=True, dynamic=True)
    for shape, lam in [((3, 11), 2.5), ((5, 40), 70.0)]:
        y, weights = on(device, uniform(*shape), uniform(*shape, low=1, high=2))
        assert_close(compiled(y, lam, weights), whittaker(y, lam, weights))
    assert_compiled_once(counter)
    assert_close(
        torch.vmap(whittaker)(y, weights[:, 0], weights),
        whittaker(y, weights[:, :1], weights),
    )


def test_no_samples(device):
    assert whittaker(*on(device, torch.ones(0), torch.ones(3, 1), torch.ones(0))).shape == (
        3,
        0,
    )


@pytest.mark.only("cpu")
def test_errors():
    y = uniform(3, 5)
    assert "weights is a ndarray" in message_of(TypeError, whittaker, y, 1, np.ones(5))
    assert "unless dim is -1" in message_of(ValueError, whittaker, y[0], 1, y.T, dim=0)
    assert message_of(ValueError, whittaker, y, -2) == (
        """whittaker: lam has -2; it must not be negative"""
    )
    assert message_of(ValueError, whittaker, y, 1, -torch.ones(5)) == (
        """whittaker: weights has -1; it must not be negative"""
    )
    assert message_of(ValueError, whittaker, y, torch.ones(5)) == (
        """whittaker: lam has shape [5]; it must broadcast against y, [3, 5], with size 1, or 3 to vary, along dim"""
    )
    assert message_of(ValueError, whittaker, y, 1, torch.ones(3)) == (
        """whittaker: weights has shape [3]; it must broadcast against y, [3, 5], with size 5 along dim"""
    )
    assert message_of(NotImplementedError, whittaker, y.long(), 1) == (
        """whittaker: y has dtype torch.int64; it must be real floating point"""
    )
    assert "must not be negative" in message_of(ValueError, whittaker, torch.empty(0), -1)
    compiled = torch.compile(whittaker, fullgraph=True, backend="aot_eager")
    assert "must not be negative" in message_of(ValueError, compiled, y, torch.tensor(-2.0))


def test_a_series_whose_sum_overflows(device):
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
    assert_close(whittaker(y, lam, weights), expected, ulps=2)


@pytest.mark.parametrize("batch", [2, 5, 300])
def test_a_series_without_an_answer_spoils_no_other(batch, device):
    y = uniform(12, batch)
    y[:, 0] = math.nan
    z = whittaker(y.to(device), 4, dim=0).cpu()
    assert not z[:, 0].isfinite().any()
    assert_close(z[:, 1:].T, dense_smooth(y[:, 1:].T, torch.tensor([4]), torch.ones(12)))


class Smoother(torch.nn.Module):
    def forward(self, y, lam):
        return whittaker(y, lam).view(-1)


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


def test_a_graph_traced_without_gradients_has_them(device):
    y, lam = on(device, uniform(9), torch.tensor(2.0))
    traced = make_fx(lambda y: whittaker(y, lam))(y)
    y.requires_grad_()
    (expected,) = torch.autograd.grad(dense_smooth(y, lam, torch.ones(9)).square().sum(), y)
    assert_close(*torch.autograd.grad(traced(y).square().sum(), y), expected)


ORDERS = pytest.mark.parametrize("order", [1, 2, 3])


def uneven_problem(order, varies, m=9):
    """y with gaps, lam, the weights and the positions."""
    y, weights = uniform(2, m), uniform(2, m, low=1, high=2)
    y[0, 4] = y[1, 0] = math.nan
    weights[1, 6] = 0
    lam = uniform(2, m - order if varies else 1, low=1, high=9)
    return y, lam, weights, uniform(2, m, low=0.5, high=3).cumsum(1)


@ORDERS
@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("dim", [0, -1])
def test_uneven_positions_and_a_penalty_that_varies(order, varies, dim, device):
    *given, positions = uneven_problem(order, varies, m=40)
    for x in positions, positions[0]:
        y, lam, weights, moved = on(device, *(t.movedim(-1, dim) for t in (*given, x)))
        z = whittaker(y, lam, weights, dim=dim, order=order, positions=moved)
        assert_close(z.movedim(dim, -1), dense_smooth(*given, order, x))


@ORDERS
@pytest.mark.parametrize("varies", [False, True])
def test_first_and_second_derivatives_in_both_modes(order, varies, device):
    *given, positions = uneven_problem(order, varies)
    cotangent, directions = uniform(2, 9), [uniform(*tensor.shape) for tensor in given]

    def derivatives(smooth, place):
        inputs, tangents = (tuple(map(place, tensors)) for tensors in (given, directions))

        def loss(*inputs):
            return (
                smooth(*inputs, order=order, positions=positions).sin() * place(cotangent)
            ).sum()

        def slope(*inputs):
            return torch.func.jvp(loss, inputs, tangents)[1]

        learned, gradient = leaves(inputs), torch.func.grad(loss, (0, 1, 2))
        first = torch.autograd.grad(loss(*learned), learned, create_graph=True)
        return [
            *torch.autograd.grad(loss(*learned), learned),
            *first,
            *torch.autograd.grad(first, learned, tangents),
            *torch.func.jvp(gradient, inputs, tangents)[1],
            *torch.func.grad(slope, (0, 1, 2))(*inputs),
            torch.stack(torch.func.jvp(slope, inputs, tangents)),
        ]

    mine, theirs = derivatives(whittaker, lambda t: t.to(device)), derivatives(dense_smooth, wide)
    for got, wanted in zip(mine, theirs, strict=True):
        assert_close(got, wanted, ulps=1000)


def test_a_batch_of_cotangents(device):
    y, lam, weights, _ = uneven_problem(2, varies=False)
    expected = torch.func.jacrev(dense_smooth, 1)(y, wide(lam), weights)
    y, lam, weights = on(device, y, lam, weights)
    assert_close(torch.func.jacrev(whittaker, 1)(y, lam, weights), expected, ulps=300)
    jacobian = torch.autograd.functional.jacobian(
        lambda lam: whittaker(y, lam, weights), lam, vectorize=True
    )
    assert_close(jacobian, expected, ulps=300)


@ORDERS
def test_every_route_gives_the_same_bits(order, device, backend):
    class Model(torch.nn.Module):
        def forward(self, y, lam, weights):
            return whittaker(y, lam, weights, order=order)

    given, model = tuple(on(device, *uneven_problem(order, varies=True, m=30)[:3])), Model()
    z = model(*given)
    assert torch.equal(model(*leaves(given)), z)
    assert torch.equal(torch.vmap(model)(*given), z)
    assert torch.equal(torch.export.export(model, given).module()(*given), z)
    assert torch.equal(torch.compile(model, backend=backend, fullgraph=True)(*leaves(given)), z)
    assert torch.equal(model(*(tensor[1] for tensor in given)), z[1])


def test_training_with_every_option_compiles_once(device, backend):
    def loss(y, lam, weights, positions):
        return whittaker(y, lam, weights, order=3, positions=positions).square().sum()

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(loss, backend=counter, fullgraph=True, dynamic=True)
    for m in 12, 31:
        *given, positions = on(device, *uneven_problem(3, varies=True, m=m))
        given = leaves(given)
        grads = [torch.autograd.grad(f(*given, positions), given) for f in (compiled, loss)]
        for got, wanted in zip(*grads, strict=True):
            assert_close(got, wanted, ulps=300)
    assert counter.frame_count == 1


@ORDERS
def test_timestamps_keep_their_digits(order, device):
    y, steps = uniform(3, 30).to(device), torch.randint(1, 9, (30,)).cumsum(0)
    assert torch.equal(
        whittaker(y, 5.0, order=order, positions=torch.arange(30)), whittaker(y, 5.0, order=order)
    )
    expected = dense_smooth(y, torch.tensor([5.0]), torch.ones(30), order, steps)
    for unit, positions in [
        (1000, (1_800_000_000_000_000_000 + 1000 * steps).to(device)),
        (0.25, 1.8e9 + steps.double() / 4),
        (1, steps.to(torch.uint8)),
    ]:
        z = whittaker(y, 5.0 * unit ** (2 * order), order=order, positions=positions)
        assert_close(z, expected)


@pytest.mark.only("cpu", "cuda")
def test_days_in_nanoseconds_take_a_penalty_beyond_float32(device):
    y, day = (torch.arange(50.0) / 8).sin().to(device) + uniform(50).to(device) / 9, 86_400 * 10**9
    options = {"order": 3, "positions": day * torch.arange(50)}
    lam = whittaker_lam(y, **options)
    assert_close(lam / float(day) ** 6, whittaker_lam(y, order=3), ulps=1000)
    assert_close(whittaker(y, lam, **options), whittaker(y, lam / float(day) ** 6, order=3))


@ORDERS
@pytest.mark.parametrize("m", [2, 3, 40, 700])
def test_too_few_samples_give_the_polynomial_of_least_degree(order, m, device):
    y, x = torch.full((2, m), math.nan), torch.arange(m, dtype=torch.float64)
    a, b = m // 3, m - 1 - m // 4
    y[0, a], y[1, a], y[1, b] = 5, 5, 7
    given = leaves(on(device, y, torch.tensor(3.0)))
    z = whittaker(*given, order=order)
    assert_close(z[0], torch.full((m,), 5.0))
    if order > 1:
        assert_close(z[1], 5 + 2 * (x - a) / (b - a), ulps=100)
    of_y, of_lam = torch.autograd.grad(z[0].sum(), given)
    assert_close(
        of_y,
        torch.zeros(2, m).index_put_((torch.tensor(0), torch.tensor(a)), torch.tensor(m * 1.0)),
        ulps=100,
    )
    assert of_lam == 0


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_series_without_samples_adds_nothing_to_any_gradient(create_graph, device):
    y, weights = uniform(3, 46), uniform(3, 46, low=1, high=2)
    y[0], weights[1] = math.nan, 0
    y, lam, weights = given = leaves(on(device, y, torch.tensor(4.0), weights))
    expected = torch.autograd.grad(whittaker(y[2], lam, weights[2]).square().sum(), given)
    z = whittaker(*given)
    assert z[:2].isnan().all()
    # The square's own gradient is NaN in the first two series.
    grads = torch.autograd.grad(z.square().nansum(), given, create_graph=create_graph)
    for got, wanted in zip(grads, expected, strict=True):
        assert_close(got, wanted, ulps=300)


@pytest.mark.parametrize("junk", [math.inf, -math.inf, -3.4e38])
def test_a_value_under_weight_zero_is_ignored(junk, device):
    y, weights = uniform(20), uniform(20, low=1, high=2)
    weights[[0, 7, 19]] = 0
    results = []
    for value in junk, math.nan:
        given = leaves(on(device, y.masked_fill(weights == 0, value), torch.tensor(3.0)))
        z = whittaker(*given, weights.to(device))
        results.append(
            [
                z,
                *torch.autograd.grad(z.square().sum(), given),
                whittaker_lam(given[0], weights.to(device)),
            ]
        )
    for got, wanted in zip(*results, strict=True):
        assert torch.equal(got, wanted)


@pytest.mark.only("npu", "cuda")
def test_bad_values_give_nan_in_their_own_series(device):
    y, lam, weights = uniform(4, 9), torch.ones(4, 1), torch.ones(4, 9)
    positions = torch.arange(9).repeat(4, 1)
    lam[0], weights[1, 5], positions[2, 4] = -1e-3, -1e-3, 3
    y, lam, weights = given = leaves(on(device, y, lam, weights))
    z = whittaker(*given, positions=positions.to(device))
    assert z[:3].isnan().all() and torch.autograd.grad(z.sum(), lam)[0][:3].isnan().all()
    assert torch.equal(z[3], whittaker(y[3], 1.0))
    assert (
        message_of(ValueError, whittaker, y, -2.0)
        == "whittaker: lam has -2.0; it must not be negative"
    )


@pytest.mark.only("cpu")
def test_errors_of_order_and_positions():
    y = uniform(3, 5)
    for order in 0, 4, 2.0, True:
        assert "it must be the integer 1, 2 or 3" in message_of(
            ValueError, whittaker, y, 1, order=order
        )
    for bad in [0, 1, 1, 2, 3], [4, 3, 2, 1, 0], [0, 1, math.nan, 3, 4]:
        for call in partial(whittaker, y, 1), partial(whittaker_lam, y):
            assert "strictly increasing" in message_of(
                ValueError, call, positions=torch.tensor(bad)
            )
    assert "with size 5 along dim" in message_of(
        ValueError, whittaker, y, 1, positions=torch.arange(4)
    )
    assert "call torch.as_tensor" in message_of(TypeError, whittaker, y, 1, positions=np.arange(5))
    z = whittaker(y, 1, positions=torch.arange(5.0, requires_grad=True))
    assert "positions has no derivative" in message_of(NotImplementedError, z.sum().backward)


def test_the_chosen_penalty_fits_any_axis_and_maps_and_compiles(dtype, device, backend):
    if dtype.is_complex:
        assert "real floating" in message_of(
            NotImplementedError, whittaker_lam, torch.ones(3, dtype=dtype)
        )
        return
    y = (torch.arange(30) / 4).sin() + uniform(2, 3, 30) / 3
    y[0, 0], y[0, 1, 1:] = math.nan, math.nan
    y = y.to(dtype).to(device)
    lam = whittaker_lam(*leaves([y]))
    assert lam.shape == (2, 3, 1) and not lam.requires_grad and (lam > 0).all()
    assert torch.equal(whittaker_lam(y.movedim(2, 1), dim=1), lam.movedim(2, 1))
    assert torch.equal(torch.vmap(whittaker_lam)(y), lam)
    if dtype == torch.float32:
        compiled = torch.compile(whittaker_lam, backend=backend, fullgraph=True)
        torch.testing.assert_close(compiled(y)[1], lam[1], rtol=0.05, atol=0)
