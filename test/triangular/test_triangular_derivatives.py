import math
from functools import partial

import pytest
import torch
from support import assert_close, kernel_calls, leaves, on, ops, uniform, wide
from torch.func import hessian, jacfwd, jacrev, jvp, vmap
from triangular_reference import VARIANTS, both_ops, every_variant, operand, reference, triangle

import torch_sparse_ascend as tsa

nan = math.nan


@pytest.mark.parametrize(
    "name, answer, gradient",
    [
        ("triangular_solve", [1, 2, 3], [[-0.55, 0, 0], [-0.1, -0.2, 0], [-0.2, -0.4, -0.6]]),
        ("trmm", [4, 38, 125], [[2, 0, 0], [2, 9, 0], [2, 9, 20]]),
    ],
)
def test_the_unused_triangle(name, answer, gradient, device):
    a = torch.tensor([[2, nan, nan], [1, 4, nan], [-1, 3, 5]], device=device, requires_grad=True)
    out = getattr(ops, name)(a, torch.tensor([2.0, 9, 20], device=device), upper=False)
    out.sum().backward()
    assert_close(out.detach(), answer)
    assert_close(a.grad, gradient)


@both_ops
@every_variant
def test_first_derivatives_match_dense(name, variant, device, dtype):
    options = variant | {"alpha": 0.5 + 1j if dtype.is_complex else 1.5}
    ours, theirs = partial(getattr(ops, name), **options), partial(reference, name, **options)
    for a_batch, b_shape in [((2,), ()), ((), (3, 5, 2)), ((2, 1), (3, 5, 4))]:
        inputs, tangents = (
            (
                triangle(*a_batch, 5, dtype=dtype, **variant),
                operand(*b_shape, dtype=dtype, **variant) if b_shape else uniform(5, dtype=dtype),
            )
            for _ in range(2)
        )
        expected, pull_back = torch.func.vjp(theirs, *map(wide, inputs))
        cotangent, mine = uniform(*expected.shape, dtype=dtype), leaves(on(device, *inputs))

        grads = torch.autograd.grad(ours(*mine), mine, cotangent.to(device))
        _, tangent = jvp(ours, tuple(on(device, *inputs)), tuple(on(device, *tangents)))

        for got, wanted in zip(grads, pull_back(wide(cotangent)), strict=True):
            assert_close(got, wanted)
        assert (grads[0].cpu()[inputs[0].isnan()] == 0).all()
        assert_close(tangent, jvp(theirs, tuple(map(wide, inputs)), tuple(map(wide, tangents)))[1])


@both_ops
@pytest.mark.parametrize("variant", [VARIANTS[i] for i in (4, 15, 2, 9)], ids=str)
@pytest.mark.parametrize("outer, inner", [(jacfwd, jacrev), (jacfwd, jacfwd), (jacrev, jacrev)])
def test_second_derivatives(name, variant, outer, inner, device):
    inputs = triangle(3, **variant).nan_to_num(), operand(3, 2, **variant)

    def loss(function):
        return lambda a, b: function(a, b, **variant).pow(3).sum()

    actual = outer(inner(loss(getattr(ops, name)), (0, 1)), (0, 1))(*on(device, *inputs))
    expected = hessian(loss(partial(reference, name)), (0, 1))(*map(wide, inputs))
    for i in range(2):
        for j in range(2):
            assert_close(actual[i][j], expected[i][j])


@pytest.mark.only("cpu", "cuda")
@both_ops
@pytest.mark.parametrize("precision", [torch.float64, torch.complex128])
@pytest.mark.parametrize("variant", [VARIANTS[i] for i in (4, 11)], ids=str)
def test_gradcheck_with_a_tensor_alpha(name, precision, variant, device):
    a, b = triangle(3, dtype=precision, **variant), operand(2, 3, 2, dtype=precision, **variant)
    inputs = leaves(on(device, a.nan_to_num(), b, uniform(dtype=precision)))

    def function(a, b, alpha):
        return getattr(tsa, name)(a, b, alpha=alpha, **variant)

    assert torch.autograd.gradcheck(
        function, inputs, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@both_ops
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("axes", [(0, 0), (None, -1), (1, None)], ids=str)
@pytest.mark.parametrize("b_shape", [(3, 4), (3, 2, 4, 4)], ids=str)
def test_vmap_is_one_kernel_call(name, left, axes, b_shape, device):
    stacked = triangle(3, 4, upper=True), uniform(*b_shape)
    inputs = [t[0] if a is None else t.movedim(0, a) for t, a in zip(stacked, axes, strict=True)]
    moved = on(device, *inputs)
    with kernel_calls() as calls:
        out = vmap(getattr(ops, name), axes)(*moved, upper=True, left=left)
    assert len(calls) == 1
    assert_close(out, vmap(partial(reference, name), axes)(*inputs, upper=True, left=left))


@both_ops
def test_the_gradient_of_a_shared_triangle_is_never_batched(name, device):
    (a,) = leaves(on(device, triangle(4, upper=True)))
    out = getattr(ops, name)(a, uniform(50, 4, 2).to(device), upper=True)
    with kernel_calls() as calls:
        out.sum().backward()
    assert calls[-1] == ("_triangle_product", (4, 4))


@pytest.mark.parametrize("source", [ops, tsa], ids=["op", "function"])
def test_alpha_does_not_overflow_half_derivatives_on_the_way(source, device):
    def half(number):
        return torch.full((1, 1), number, dtype=torch.float16, device=device)

    a, b = leaves([half(1), half(2**-10)])
    out = source.trmm(a, b, upper=True, alpha=1024)
    assert torch.autograd.grad(out, a, half(1024))[0].item() == 1024

    out = source.triangular_solve(half(2**-10), b, upper=True, alpha=2**-10)
    assert torch.autograd.grad(out, b, half(1024))[0].item() == 1024

    def solve(b):
        return source.triangular_solve(half(1024), b, upper=True, alpha=1024)

    _, tangent = torch.func.jvp(solve, (half(1),), (half(1024),))
    assert (tangent.item(), tangent.dtype) == (1024, torch.float16)
