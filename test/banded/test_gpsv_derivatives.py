import math

import pytest
import torch
from banded_reference import dense_solve, dominant, gpsv
from support import assert_close, kernel_calls, leaves, on, ops, uniform, wide
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

both_ways = pytest.mark.parametrize("transpose", [False, True], ids=["plain", "transposed"])


def with_junk(system):
    ds, dl, _, du, dw, _ = system
    ds[:2] = dl[:1] = du[-1:] = dw[-2:] = math.nan
    return system


@both_ways
@pytest.mark.parametrize("shape", [(1, 3), (2,), (3, 2), (19, 70), (6, 2, 33)])
def test_gradients_match_dense_and_ignore_junk(shape, transpose, device, dtype):
    system, cotangent = with_junk(dominant(*shape, dtype=dtype)), uniform(*shape, dtype=dtype)
    ours, theirs = leaves(on(device, *system)), leaves(map(wide, system))

    actual = torch.autograd.grad(gpsv(*ours, transpose=transpose), ours, cotangent.to(device))

    expected = torch.autograd.grad(
        dense_solve(*theirs, transpose=transpose), theirs, wide(cotangent), materialize_grads=True
    )
    for operand, got, wanted in zip(system, actual, expected, strict=True):
        assert_close(got, wanted)
        assert (got.cpu()[operand.isnan()] == 0).all()


@both_ways
def test_tangents_match_dense_and_ignore_junk(transpose, device, dtype):
    system = with_junk(dominant(7, 5, dtype=dtype))
    tangents = with_junk(dominant(7, 5, dtype=dtype))

    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, on(device, *system), on(device, *tangents))
        actual = forward_ad.unpack_dual(gpsv(*duals, transpose=transpose)).tangent

    _, expected = jvp(
        lambda *args: dense_solve(*args, transpose=transpose),
        tuple(map(wide, system)),
        tuple(map(wide, tangents)),
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("index", range(6))
def test_one_broadcast_operand_alone(index, device):
    system = dominant(6, 3, 4)
    operand = system[index][:, :1, :1]

    def loss(solve, others):
        return lambda t: solve(*others[:index], t, *others[index + 1 :]).square().sum()

    for transform in (grad, jacfwd):
        actual = transform(loss(gpsv, on(device, *system)))(operand.to(device))
        assert_close(actual, transform(loss(dense_solve, system))(wide(operand)))


def test_gradient_outside_the_matrix_is_zero_even_when_singular(device):
    system = leaves(on(device, *torch.zeros(6, 4, 3)))
    ds, dl, d, du, dw, _ = (g.cpu() for g in torch.autograd.grad(gpsv(*system).sum(), system))
    assert d.isnan().all()
    assert not torch.cat([ds[:2], dl[:1], du[-1:], dw[-2:]]).any()


@pytest.mark.only("cpu", "cuda")
@both_ways
@pytest.mark.parametrize("precision", [torch.float64, torch.complex128])
@pytest.mark.parametrize("m", [1, 2, 4])
def test_gradcheck(m, precision, transpose, device):
    system = dominant(m, 2, dtype=precision)
    system = leaves(on(device, system[0][:, :1], *system[1:]))

    def solve(*args):
        return gpsv(*args, transpose=transpose)

    assert torch.autograd.gradcheck(solve, system, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(solve, system, check_fwd_over_rev=True, fast_mode=True)


@both_ways
@pytest.mark.parametrize(
    "transform",
    [
        hessian,
        lambda f: jacfwd(jacfwd(f)),
        lambda f: jacrev(jacrev(f)),
        lambda f: jacrev(jacfwd(f)),
        lambda f: grad(lambda p: jacfwd(grad(f))(p).sum()),
    ],
    ids=["fwd of rev", "fwd of fwd", "rev of rev", "rev of fwd", "third order"],
)
def test_higher_derivatives(transform, transpose, device):
    packed = torch.stack(dominant(4, 1))

    def loss(solve):
        return lambda p: solve(*p.unbind(), transpose=transpose).pow(3).sum()

    expected = transform(loss(dense_solve))(wide(packed))
    assert_close(transform(loss(gpsv))(packed.to(device)), expected, ulps=100)


@pytest.mark.parametrize("axes", [(0,) * 6, (None,) * 5 + (2,), (1, None, 0, None, 2, None)])
def test_vmap_is_one_kernel_call(axes, device):
    stacked = [tensor.movedim(-1, 0) for tensor in dominant(5, 3, 4)]
    mapped = [t[0] if a is None else t.movedim(0, a) for t, a in zip(stacked, axes, strict=True)]
    inputs = on(device, *mapped)
    with kernel_calls() as calls:
        x = vmap(gpsv, axes)(*inputs, transpose=True)

    assert len(calls) == 1
    assert_close(x, vmap(dense_solve, axes)(*mapped, transpose=True))


def test_per_sample_gradients(device):
    *bands, b = dominant(5, 4)

    def per_sample(solve, bands, b):
        loss = grad(lambda bands, b: solve(*bands, b).square().sum())
        return torch.stack(vmap(loss, (None, 1))([band[:, 0] for band in bands], b))

    assert_close(
        per_sample(gpsv, on(device, *bands), b.to(device)), per_sample(dense_solve, bands, b)
    )


def test_autograd_sees_the_in_place_write(device):
    system = dominant(6, 3)
    *bands, b = ours = leaves(on(device, *system))
    x = b.exp()
    ops.gpsv_interleaved_batch_(*bands, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()

    x = b * 2
    ops.gpsv_interleaved_batch_(*bands, x)
    theirs = leaves(map(wide, system))
    expected = torch.autograd.grad(2 * dense_solve(*theirs).sum(), theirs)
    for got, wanted in zip(torch.autograd.grad(x.sum(), ours), expected, strict=True):
        assert_close(got, wanted)


def test_a_band_changed_before_backward_is_an_error(device):
    *bands, b = on(device, *dominant(4, 2))
    x = gpsv(*bands, b.requires_grad_())
    bands[0] += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


def test_checkpointing(device):
    system = leaves(on(device, *dominant(6, 3)))
    x = torch.utils.checkpoint.checkpoint(gpsv, *system, use_reentrant=False)
    expected = torch.autograd.grad(gpsv(*system).sum(), system)
    assert all(map(torch.equal, torch.autograd.grad(x.sum(), system), expected))
