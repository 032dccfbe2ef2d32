import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, on, ops, uniform, wide
from triangular_reference import (
    VARIANTS,
    both_ops,
    every_variant,
    operand,
    reference,
    triangle,
    used,
)

import torch_sparse_ascend as tsa

nan = math.nan


def test_known_answers(device, dtype):
    def tensor(rows):
        return torch.tensor(rows, dtype=dtype).to(device)

    product = ops.trmm(tensor([[1, 0], [3, 4]]), tensor([[1, 2], [3, 4]]), upper=False, alpha=2.345)
    assert_close(product, torch.tensor([[2.345, 4.69], [35.175, 51.59]], dtype=wide(product).dtype))
    x = ops.triangular_solve(
        tensor([[1, 1, 1], [0, 2, 1], [0, 0, -1]]), tensor([0, -9, 5]), upper=True
    )
    assert_close(x, tensor([7, -2, -5]))


@both_ops
@every_variant
def test_every_variant(name, variant, device, dtype):
    alpha = 1.5 - 0.5j if dtype.is_complex else -1.5
    for m, n in [(5, 3), (21, 37)]:
        a, b = triangle(2, m, dtype=dtype, **variant), operand(2, m, n, dtype=dtype, **variant)
        for function in (getattr(ops, name), getattr(tsa, name)):
            out = function(*on(device, a, b), alpha=alpha, **variant)
            assert out.dtype == dtype
            assert out.is_contiguous()
            assert_close(out, reference(name, a, b, alpha=alpha, **variant))


@both_ops
@pytest.mark.parametrize(
    "m, n", [(64, 64), (65, 1), (555, 1), (129, 300), (300, 7), (555, 130), (270, 900)]
)
@pytest.mark.parametrize("variant", [VARIANTS[i] for i in (4, 14, 3, 8, 6)], ids=str)
def test_larger_sizes(name, m, n, variant, device):
    for precision in [torch.float32] + [torch.complex128] * (device != "npu" and n < 200):
        a, b = triangle(m, dtype=precision, **variant), operand(m, n, dtype=precision, **variant)
        out = getattr(ops, name)(*on(device, a, b), alpha=2, **variant)
        assert_close(out, reference(name, a, b, alpha=2, **variant))


@pytest.mark.only("cpu")
@both_ops
@every_variant
def test_one_vector_for_each_triangle(name, variant, dtype):
    for batch, m, step in [((), 80, 1), ((3,), 75, 2), ((), 603, 1)]:
        a = triangle(*batch, m, dtype=dtype, **variant)
        b = operand(*batch, m * step, 1, dtype=dtype, **variant)
        b = b[..., ::step, :] if variant["left"] else b[..., ::step]
        out = getattr(ops, name)(a, b, alpha=-1.5, **variant)
        assert_close(out, reference(name, a, b, alpha=-1.5, **variant))


@pytest.mark.only("cpu")
@both_ops
def test_an_expanded_half_triangle_is_widened_once(name):
    a, b = triangle(64, dtype=torch.bfloat16, upper=True), operand(500, 64, 2, dtype=torch.bfloat16)
    with torch.profiler.profile(profile_memory=True) as profile:
        out = getattr(tsa, name)(a.expand(500, -1, -1), b, upper=True, alpha=2)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 500 * a.nbytes / 4
    assert_close(out, reference(name, a, b, upper=True, alpha=2))


@both_ops
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("batch, m, n", [(1500, 4, 1), (300, 16, 5), (40, 33, 16), (7, 170, 3)])
@pytest.mark.parametrize("shared", ["neither", "a", "b"])
def test_large_batches(name, left, batch, m, n, shared, device):
    a = triangle(1 if shared == "a" else batch, m, upper=True)
    b = operand(1 if shared == "b" else batch, m, n, left=left)
    out = getattr(ops, name)(*on(device, a, b), upper=True, left=left)
    assert_close(out, reference(name, a, b, upper=True, left=left))


@st.composite
def in_any_layout(draw, tensor):
    order, step = draw(st.permutations(range(tensor.dim()))), draw(st.sampled_from([1, 1, 2]))
    storage = torch.empty_permuted([1 + size * step for size in tensor.shape], order)
    return storage.fill_(nan)[(slice(1, None, step),) * tensor.dim()].copy_(tensor)


@both_ops
@given(data=st.data())
def test_any_size_batch_and_layout(name, data, device):
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    batches = st.sampled_from([(), (1,), (3,), (2, 1), (2, 3), (0, 1, 1)])
    variant, m = data.draw(st.sampled_from(VARIANTS)), data.draw(st.integers(0, 70))
    a = data.draw(in_any_layout(triangle(*data.draw(batches), m, **variant)))
    n = data.draw(st.none() | st.integers(0, 70))
    b = uniform(m) if n is None else operand(*data.draw(batches), m, n, **variant)
    b = data.draw(in_any_layout(b))
    inputs = on(device, a, b)

    out = getattr(ops, name)(*inputs, **variant)

    assert_close(out, reference(name, a, b, **variant))
    assert torch.equal(inputs[1].cpu(), b)


@pytest.mark.parametrize("m", [24, 64, 300])
@pytest.mark.parametrize("kind", ["random", "graded", "kahan"])
def test_the_solve_is_as_accurate_as_substitution(kind, m, device):
    """Inverted diagonal blocks leave a residual that grows with their condition number."""
    a = torch.randn(m, m, dtype=torch.float64).tril()
    if kind == "kahan":
        a = torch.eye(m) - 0.7 * torch.ones(m, m).tril(-1)
    if kind == "graded":
        a = a * 10 ** uniform(m, 1, low=-6, high=6) * 10 ** uniform(m, low=-3, high=3)
    # Only the diagonal blocks are ill-conditioned, or the solution would overflow.
    block = torch.arange(m) // 32
    a = (a * torch.where(block[:, None] == block, 1, 1e-12)).float()
    b = (wide(a) @ uniform(m, 20, dtype=torch.float64)).float()

    x = wide(ops.triangular_solve(*on(device, a, b), upper=False))

    backward_error = (wide(b) - wide(a) @ x).abs() / (wide(a).abs() @ x.abs())
    assert backward_error.max() < 1e-6


@both_ops
@pytest.mark.parametrize("m", [6, 100])
def test_nan_stays_in_its_matrix_and_column(name, m, device):
    a, b = triangle(3, m, upper=False), operand(3, m, 20)
    clean = getattr(ops, name)(*on(device, a, b), upper=False).cpu()
    a[0, 2, 2], b[1, 3, 7] = nan if name == "trmm" else 0, nan

    out = getattr(ops, name)(*on(device, a, b), upper=False).cpu()

    assert not out[0, 2].isfinite().any()
    assert out[1, 3:, 7].isnan().all()
    others = torch.arange(20) != 7
    assert torch.equal(out[1][:, others], clean[1][:, others])
    assert torch.equal(out[2], clean[2])


@both_ops
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_types_round_once(name, half, device):
    a, b = on(device, triangle(40, dtype=half, upper=True), operand(40, 9, dtype=half))
    for function in (getattr(ops, name), getattr(tsa, name)):
        expected = function(a.float(), b.float(), upper=True, alpha=0.3).to(half)
        assert torch.equal(function(a, b, upper=True, alpha=0.3), expected)


@pytest.mark.only("cpu", "cuda")
@both_ops
def test_conj_and_neg_views(name, device):
    a, b = triangle(9, dtype=torch.complex128, upper=True), operand(9, 4, dtype=torch.complex128)
    moved_a, moved_b = on(device, a, b)
    assert_close(
        getattr(ops, name)(moved_a.conj(), moved_b.conj(), upper=True),
        reference(name, a, b, upper=True).conj(),
    )
    assert_close(
        getattr(ops, name)(moved_a.real, moved_b.conj().imag, upper=True),
        reference(name, a.real, -b.imag, upper=True),
    )


@pytest.mark.parametrize(
    "upper, strict", [(False, False), (False, True), (True, False), (True, True)]
)
@pytest.mark.parametrize(
    "batch, m, depth",
    [((3,), 1, 2), ((50,), 7, 1), ((2,), 50, 0), ((2, 1), 70, 33), ((), 420, 300)],
)
def test_triangle_product(upper, strict, batch, m, depth, device):
    u, v = uniform(*batch, depth, m).mT, uniform(*batch[:1], m, depth)
    out = ops._triangle_product(*on(device, u, v), upper=upper, strict=strict)
    assert_close(out, (wide(u) @ wide(v).mT).where(used(m, upper, strict), 0))
    assert not out.cpu()[..., ~used(m, upper, strict)].any()
