"""Derivatives, vmap, compilation and autocast of the banded functions."""

import io
import math

import pytest
import torch
from banded_reference import bands_of, dense, random_bands
from support import (
    assert_close,
    assert_compiled_once,
    kernel_calls,
    leaves,
    message_of,
    on,
    opcheck,
    ops,
    uniform,
    wide,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

import torch_sparse_ascend as tsa

KINDS = ["solve", "matvec", "factor", "slogdet"]


def ours(kind, periodic=False, transpose=False):
    def run(*args):
        *bands, b = args
        if kind in ("solve", "matvec"):
            function = tsa.solve_banded if kind == "solve" else tsa.banded_matvec
            return function(bands, b, dim=0, periodic=periodic, transpose=transpose)
        factor = tsa.factor_banded(bands, dim=0, periodic=periodic)
        if kind == "factor":
            return factor.solve(factor.solve(b), transpose=transpose)
        sign, log = factor.slogdet()
        return sign * log * b

    return run


def reference(kind, periodic=False, transpose=False):
    def run(*args):
        *bands, b = torch.broadcast_tensors(*map(wide, args))
        plain, matrix = dense(bands, False, periodic), dense(bands, transpose, periodic)
        if kind == "slogdet":
            sign, log = torch.linalg.slogdet(plain)
            return sign * log * b
        operator = {"matvec": matrix, "solve": matrix.inverse()}.get(
            kind, matrix.inverse() @ plain.inverse()
        )
        return (operator @ b.movedim(0, -1)[..., None])[..., 0].movedim(-1, 0)

    return run


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "k, periodic, transpose",
    [(1, False, False), (2, False, True), (2, True, False), (5, False, False)],
)
def test_first_derivatives_match_dense(kind, k, periodic, transpose, device, dtype):
    if dtype in (torch.float16, torch.bfloat16):
        k = 1  # sums of several rounded terms need some margin

    def operands():
        bands = random_bands(k, 7, 3, 20, dtype=dtype)
        bands[0], bands[-1] = bands[0][:, :1, :1].clone(), bands[-1][:, :, :1].clone()
        if not periodic:
            bands[0][:k] = bands[-1][-k:] = math.nan
        return (*bands, uniform(7, 3, 20, dtype=dtype))

    inputs, tangents, cotangent = operands(), operands(), uniform(7, 3, 20, dtype=dtype)
    mine, theirs = ours(kind, periodic, transpose), reference(kind, periodic, transpose)
    moved = leaves(on(device, *inputs))

    grads = torch.autograd.grad(mine(*moved), moved, cotangent.to(device))
    _, tangent = jvp(mine, tuple(on(device, *inputs)), tuple(on(device, *tangents)))

    expected = torch.func.vjp(theirs, *map(wide, inputs))[1](wide(cotangent))
    for given, got, wanted in zip(inputs, grads, expected, strict=True):
        assert_close(got, wanted, ulps=100)
        assert (got.cpu()[given.isnan()] == 0).all()
    assert_close(
        tangent, jvp(theirs, tuple(map(wide, inputs)), tuple(map(wide, tangents)))[1], ulps=100
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("outer, inner", [(jacfwd, jacrev), (jacfwd, jacfwd), (jacrev, jacrev)])
def test_second_derivatives(kind, periodic, outer, inner, device):
    packed = torch.stack([*random_bands(1, 4, 1), uniform(4, 1)])

    def loss(function):
        return lambda p: function(*p.unbind()).pow(3).sum()

    expected = jacrev(jacrev(loss(reference(kind, periodic))))(wide(packed))
    assert_close(outer(inner(loss(ours(kind, periodic))))(packed.to(device)), expected, ulps=300)


@pytest.mark.only("cpu", "cuda")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("precision", [torch.float64, torch.complex128])
def test_gradcheck(kind, precision, device):
    bands = random_bands(2, 4, 2, dtype=precision)
    inputs = leaves(on(device, bands[0][:, :1], *bands[1:], uniform(4, 2, dtype=precision)))
    assert torch.autograd.gradcheck(ours(kind), inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours(kind), inputs, check_fwd_over_rev=True, fast_mode=True)


def test_the_determinants_gradient_at_a_rotation_of_zeros(device):
    matrix = torch.tensor([[0.0, 1, 1], [0, 2, 1], [1, 1, 0]])
    bands = leaves(on(device, *bands_of(matrix)))
    tsa.factor_banded(bands, dim=0).slogdet()[1].sum().backward()
    assert_close(dense([band.grad.cpu() for band in bands])[0], matrix.inverse().T)


def test_a_derivative_that_is_too_wide_raises(device):
    def log_det(d):
        return tsa.factor_banded([0.1] * 5 + [d] + [0.1] * 5, periodic=True).slogdet()[1]

    with pytest.raises(NotImplementedError, match="needs half-bandwidth 21"):
        hessian(log_det)(torch.full((4,), 3.0, device=device))


def test_backward_reuses_the_factor_and_never_batches_a_shared_band(device):
    bands = leaves(on(device, *random_bands(1, 6)))
    x = tsa.factor_banded(bands).solve(uniform(500, 6).to(device))
    with kernel_calls() as calls:
        x.sum().backward()
    assert calls == [("_banded_solve", (6, 500)), ("_band_gradients", (3, 6, 1))]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "axes", [(2, 2, 2, 2), (None, None, None, 2), (None, 2, None, None)], ids=str
)
def test_vmap(kind, axes, device):
    stacked = [*random_bands(1, 5, 2, 3), uniform(5, 2, 3)]
    inputs = [t[..., 0] if a is None else t for t, a in zip(stacked, axes, strict=True)]
    moved = on(device, *inputs)
    with kernel_calls() as calls:
        out = vmap(ours(kind), axes)(*moved)
    assert len(calls) == {"factor": 3, "slogdet": 2}.get(kind, 1)
    assert_close(out, vmap(reference(kind), axes)(*inputs))


def test_opcheck(device):
    *bands, b = leaves(on(device, *random_bands(1, 5, 3), uniform(3, 5).T))
    factor = ops._banded_factor([band.detach() for band in bands])
    opcheck(ops.gtsv_interleaved_batch.default, (*bands, b), {"transpose": True})
    opcheck(ops._banded_solve.default, (bands, b, factor))
    opcheck(ops._banded_matvec.default, (bands, b))
    opcheck(ops._banded_factor.default, ([band.detach() for band in bands],))
    opcheck(ops._banded_log_det.default, (bands, factor))
    opcheck(ops._banded_inverse.default, (bands, factor))


@pytest.mark.parametrize("periodic", [False, True])
def test_compiles_once_for_all_sizes_and_numbers(periodic, device, backend):
    def loss(d, b, c):
        bands = [c, d, 2 * c]
        factor = tsa.factor_banded(bands, periodic=periodic)
        x = tsa.solve_banded(bands, factor.solve(b), periodic=periodic, transpose=True)
        return tsa.banded_matvec(bands, x.sin(), periodic=periodic).sum() + factor.slogdet()[1]

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(loss, backend=counter, fullgraph=True, dynamic=True)
    for batch, m, c in [(4, 9, 0.5), (70, 20, -0.3)]:
        inputs = leaves(on(device, uniform(m) + 4, uniform(batch, m)))
        expected = torch.autograd.grad(loss(*inputs, c), inputs)
        for got, wanted in zip(
            torch.autograd.grad(compiled(*inputs, c), inputs), expected, strict=True
        ):
            assert_close(got, wanted, ulps=100)
    assert_compiled_once(counter)


def test_a_factor_made_outside_compiles_and_exports(device, backend):
    class Solve(torch.nn.Module):
        def forward(self, factor, b):
            return factor.solve(b)

    factor, b = (
        tsa.factor_banded(on(device, *random_bands(2, 6)), periodic=True),
        uniform(3, 6).to(device),
    )
    assert_close(
        torch.compile(Solve(), backend=backend, fullgraph=True)(factor, b), factor.solve(b)
    )
    assert_close(torch.export.export(Solve(), (factor, b)).module()(factor, b), factor.solve(b))


def test_a_periodic_solve_exports_for_any_size(device):
    class Solve(torch.nn.Module):
        def forward(self, b):
            return tsa.solve_banded([-1, 3, -1], b, periodic=True)

    sizes = ({0: torch.export.Dim("m", min=8)},)
    program = torch.export.export(Solve(), (uniform(9).to(device),), dynamic_shapes=sizes)
    b = uniform(20).to(device)
    assert_close(program.module()(b), Solve()(b))


@pytest.mark.parametrize("periodic", [False, True])
def test_autocast(periodic, device):
    d, b = on(device, uniform(6) + 4, uniform(3, 6, dtype=torch.bfloat16))
    bands = [0.1, d, 0.1]
    with torch.autocast(device, torch.bfloat16):
        x, product = (
            tsa.solve_banded(bands, b, periodic=periodic),
            tsa.banded_matvec(bands, b.float(), periodic=periodic),
        )
        from_factor = tsa.factor_banded(bands, periodic=periodic).solve(b)
    assert torch.equal(x, tsa.solve_banded(bands, b.float(), periodic=periodic))
    assert_close(from_factor, x)
    assert product.dtype == torch.bfloat16
    assert_close(product, tsa.banded_matvec(bands, b.float(), periodic=periodic), ulps=1)


def test_the_gradient_of_a_number_given_as_a_tensor(device):
    b = uniform(50, 8)

    def loss(function, b):
        return lambda c: function(c.expand(8, 1), 3 + c.expand(8, 1), c.expand(8, 1), b.T).sum()

    actual = grad(lambda c: tsa.solve_banded([c, 3 + c, c], b.to(device)).sum())(
        torch.tensor(0.5, device=device)
    )
    assert_close(actual, grad(loss(reference("solve"), b))(torch.tensor(0.5).double()), ulps=1000)


def test_a_determinant_takes_the_zero_gradient_of_a_sign(device):
    """Autograd passes that as a tensor that cannot be written."""
    d = torch.full((5,), 3.0, device=device, requires_grad=True)
    tsa.factor_banded([1, d, 1]).slogdet()[1].sgn().backward()
    assert d.grad.cpu().tolist() == [0] * 5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k, periodic", [(0, False), (1, True), (2, False)])
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_vectorised_jacobians_and_hessians(kind, k, periodic, strategy, device):
    """These go through `is_grads_batched`, and torch's older vmap."""
    functional = torch.autograd.functional
    given = (*random_bands(k, 5, 1), uniform(5, 2))
    mine, theirs = ours(kind, periodic), reference(kind, periodic)
    moved, exact = tuple(on(device, *given)), tuple(map(wide, given))

    jacobians = functional.jacobian(mine, moved, vectorize=True, strategy=strategy)
    hessians = functional.hessian(
        lambda *args: mine(*args).pow(3).sum(),
        moved,
        vectorize=True,
        outer_jacobian_strategy=strategy,
    )

    for got, wanted in zip(jacobians, functional.jacobian(theirs, exact), strict=True):
        assert_close(got, wanted, ulps=300)
    expected = functional.hessian(lambda *args: theirs(*args).pow(3).sum(), exact)
    assert_close(
        *(torch.cat([t.flatten() for row in h for t in row]) for h in (hessians, expected)),
        ulps=300,
    )


@pytest.mark.parametrize("periodic", [False, True])
def test_a_factor_moves_with_its_gradients_and_says_what_it_is(periodic, device):
    (d,), b = leaves([uniform(3, 6, low=3, high=4)]), uniform(3, 6)
    factor = tsa.factor_banded([-1, d.half(), 0.1], periodic=periodic)
    assert factor.to("cpu") is factor

    moved = factor.to(device, torch.float32)

    assert (moved.shape, moved.dtype, moved.device.type) == ((3, 6, 6), torch.float32, device)
    assert f"shape=(3, 6, 6), bands=3, dim=-1, periodic={periodic}" in repr(moved)
    expected = tsa.solve_banded([-1, d.half().float(), 0.1], b, periodic=periodic)
    x = moved.solve(b.to(device))
    assert_close(x, expected)
    assert_close(*(torch.autograd.grad(t.sum(), d)[0].half() for t in (x, expected)))
    assert factor.to(device).solve(b.half().to(device)).dtype == torch.float16
    assert "has dtype torch.int32" in message_of(NotImplementedError, factor.to, torch.int32)


def test_slogdet_names_its_results_in_compiled_and_exported_code(device, backend):
    class Model(torch.nn.Module):
        def forward(self, d):
            result = tsa.factor_banded([1, d, 1]).slogdet()
            return result, result.sign * result.logabsdet.exp()

    d = torch.tensor([-2.0, 3], device=device)
    exported = torch.export.export(Model(), (d,))
    torch.export.save(exported, io.BytesIO())
    for model in (
        Model(),
        torch.compile(Model(), backend=backend, fullgraph=True),
        exported.module(),
    ):
        (sign, _), determinant = model(d)
        assert sign == -1
        assert_close(determinant, -7.0)
