import math

import pytest
import torch
from sparse_reference import Pattern, ragged
from support import assert_close, kernel_calls, leaves, on, ops, uniform, wide
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

import torch_sparse_ascend as tsa

ROWS, COLUMNS = 5, 4


def products(interface, device, transpose, name):
    """A product as a function of (values, x), and its dense reference."""
    pattern = ragged(ROWS, COLUMNS, longest=3)
    arrays = pattern.on(device)
    order = (
        torch.randperm(len(pattern.col)) if interface == "coo" else torch.arange(len(pattern.col))
    )
    entries = on(device, pattern.row[order], pattern.col[order].long(), pattern.values())
    A = tsa.SparseMatrix.from_coo(*entries, pattern.size)

    def ours(values, x):
        if interface == "op":
            return getattr(ops, name)(*arrays, values, pattern.size, x, transpose=transpose)
        return getattr(tsa, name)(A.with_values(values), x, transpose=transpose)

    def reference(values, x):
        matrix = pattern.dense(values[..., order.argsort()])
        matrix = matrix.mT if transpose else matrix
        return matrix @ wide(x) if name == "spmm" else (matrix @ wide(x)[..., None])[..., 0]

    def operands(batches=((), ()), dtype=torch.float32):
        sizes = (ROWS if transpose else COLUMNS, *([3] if name == "spmm" else []))
        return pattern.values(*batches[0], dtype=dtype), uniform(*batches[1], *sizes, dtype=dtype)

    return ours, reference, operands


@pytest.fixture(
    params=[
        (i, t, n) for i in ("op", "csr", "coo") for t in (False, True) for n in ("spmv", "spmm")
    ],
    ids=lambda param: "-".join(map(str, param)),
)
def product(request, device):
    interface, transpose, name = request.param
    torch.manual_seed(0)
    return products(interface, device, transpose, name)


def test_gradients_of_repeated_columns_are_in_the_callers_order(device):
    crow, col = on(device, torch.tensor([0, 3, 5]), torch.tensor([2, 0, 2, 1, 0]))
    values, x = leaves(on(device, torch.tensor([1.0, 2, 3, -4, 5]), torch.tensor([1.0, 10, 100])))
    A = tsa.SparseMatrix.from_csr(crow, col, values, (2, 3))
    for y in (ops.spmv(crow, col, values, (2, 3), x), A @ x, A.packed() @ x):
        grads = torch.autograd.grad(y[0] + 2 * y[1], (values, x))
        assert [g.tolist() for g in grads] == [[100, 1, 100, 20, 2], [12, -8, 4]]


@pytest.mark.parametrize(
    "batches", [((), ()), ((2,), ()), ((), (2,)), ((2, 1), (3,)), ((1, 3), (2, 3))], ids=str
)
def test_first_derivatives_match_dense(batches, product, device, dtype):
    ours, reference, operands = product
    inputs, tangents = operands(batches, dtype), operands(batches, dtype)
    expected, pull_back = torch.func.vjp(reference, *map(wide, inputs))
    cotangent = uniform(*expected.shape, dtype=dtype)

    mine = leaves(on(device, *inputs))
    grads = torch.autograd.grad(ours(*mine), mine, cotangent.to(device))
    _, tangent = jvp(ours, tuple(on(device, *inputs)), tuple(on(device, *tangents)))

    for got, wanted in zip(grads, pull_back(wide(cotangent)), strict=True):
        assert got.dtype == dtype
        assert_close(got, wanted)
    assert_close(tangent, jvp(reference, tuple(map(wide, inputs)), tuple(map(wide, tangents)))[1])


@pytest.mark.parametrize(
    "transform",
    [hessian, *(lambda f, argnums, o=o: o(o(f, argnums), argnums) for o in (jacfwd, jacrev))],
    ids=["fwd of rev", "fwd of fwd", "rev of rev"],
)
def test_second_derivatives(transform, product, device):
    ours, reference, operands = product
    inputs = operands()
    actual = transform(lambda *a: ours(*a).pow(3).sum(), (0, 1))(*on(device, *inputs))
    expected = hessian(lambda *a: reference(*a).pow(3).sum(), (0, 1))(*map(wide, inputs))
    for i in range(2):
        for j in range(2):
            assert_close(actual[i][j], expected[i][j])


@pytest.mark.only("cpu")
@pytest.mark.parametrize("precision", [torch.float64, torch.complex128])
@pytest.mark.parametrize("transpose", [False, True])
def test_gradcheck_with_scalars_and_y(transpose, precision):
    pattern = ragged(4, 4, longest=3)
    A = tsa.SparseMatrix.from_csr(*pattern[:2], pattern.values(), pattern.size)
    values, x = pattern.values(dtype=precision), uniform(4, 2, dtype=precision)
    y, alpha, beta = (uniform(*shape, dtype=precision) for shape in [(3, 4, 2), (), ()])

    def op(values, x, y):
        scalars = {"alpha": alpha.item(), "beta": beta.item()}
        return ops.spmm(*pattern[:2], values, pattern.size, x, y, transpose=transpose, **scalars)

    def function(values, x, y, alpha, beta):
        return tsa.spmm(A.with_values(values), x, y, alpha=alpha, beta=beta, transpose=transpose)

    def sample(a, b):
        return tsa.sddmm(A.T if transpose else A, a, b)

    for f, inputs in [
        (op, (values, x, y)),
        (function, (values, x, y, alpha, beta)),
        (sample, (x, y.mT)),
    ]:
        assert torch.autograd.gradcheck(
            f, leaves(inputs), check_forward_ad=True, check_batched_grad=True
        )
        assert torch.autograd.gradgradcheck(
            f, leaves(inputs), check_fwd_over_rev=True, fast_mode=True
        )


def test_tensor_scalars_and_sddmm_on_the_device(device):
    pattern = ragged(6, 6)
    A = tsa.SparseMatrix.from_csr(*pattern.on(device), pattern.values().to(device), pattern.size)
    inputs = uniform(6, 3), uniform(3, 6), uniform(6), uniform(), uniform()

    def ours(a, b, x, alpha, beta):
        return (
            tsa.spmv(A.with_values(tsa.sddmm(A, a, b)), x, x, alpha=alpha, beta=beta).square().sum()
        )

    def reference(a, b, x, alpha, beta):
        return (
            (alpha * pattern.dense((a @ b)[pattern.row, pattern.col]) @ x + beta * x).square().sum()
        )

    everything = tuple(range(5))
    expected = grad(reference, everything)(*map(wide, inputs))
    for got, wanted in zip(grad(ours, everything)(*on(device, *inputs)), expected, strict=True):
        assert_close(got, wanted)


def test_an_ignored_y_has_zero_derivatives(device):
    pattern = ragged(4, 4)
    arrays, (values, x) = pattern.on(device), on(device, pattern.values(), uniform(4))
    A, junk = tsa.SparseMatrix.from_csr(*arrays, values, (4, 4)), x * math.nan
    for f in (
        lambda y: ops.spmv(*arrays, values, (4, 4), x, y, beta=0),
        lambda y: tsa.spmv(A, x, y, beta=0),
    ):
        (y,) = leaves([junk])
        assert torch.autograd.grad(f(y), y, junk)[0].tolist() == [0] * 4
        assert jvp(f, (junk,), (junk,))[1].tolist() == [0] * 4


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_backward_of_a_float32_output_rounds_once(half, device):
    pattern = ragged(30, 30, longest=20)
    arrays, g = pattern.on(device), uniform(30).to(device)
    halves = leaves(on(device, pattern.values(dtype=half), uniform(30, dtype=half)))
    singles = leaves(tensor.float() for tensor in halves)

    def op(values, x):
        return ops.spmv(*arrays, values, (30, 30), x, out_dtype=torch.float32)

    def function(values, x):
        A = tsa.SparseMatrix.from_csr(*arrays, values, (30, 30))
        return tsa.spmv(A, x, out_dtype=torch.float32)

    for f in (op, function):
        expected = torch.autograd.grad(f(*singles), singles, g)
        for got, wanted in zip(torch.autograd.grad(f(*halves), halves, g), expected, strict=True):
            assert torch.equal(got, wanted.to(half))


def test_the_gradient_of_shared_values_is_never_batched(device):
    pattern = Pattern(torch.arange(0, 401, 20), torch.arange(400) % 20, (20, 20))
    (values,) = leaves(on(device, pattern.values()))
    out = ops.spmv(*pattern.on(device), values, (20, 20), uniform(7, 20).to(device))
    with kernel_calls() as calls:
        out.sum().backward()
    assert [(name, shape) for name, shape in calls] == [("sddmm", (400,))]


@pytest.mark.parametrize("axes", [(0, 0), (None, -1), (1, None)], ids=str)
def test_vmap_is_one_kernel_call(axes, product, device):
    ours, reference, operands = product
    stacked = operands(((3,), (3,)))
    inputs = [t[0] if a is None else t.movedim(0, a) for t, a in zip(stacked, axes, strict=True)]
    moved = on(device, *inputs)
    with kernel_calls() as calls:
        out = vmap(ours, axes)(*moved)
    assert len(calls) == 1
    assert_close(out, vmap(reference, axes)(*inputs))


def test_vmap_over_y_and_over_sddmm(device):
    pattern = ragged(4, 4)
    arrays = pattern.on(device)
    values, x, y = on(device, pattern.values(2), uniform(4), uniform(4, 3))
    out = vmap(lambda y: ops.spmv(*arrays, values, (4, 4), x, y), 1)(y)
    assert_close(out, ops.spmv(*arrays, values, (4, 4), x) + y.T[:, None])
    out = vmap(lambda a: ops.sddmm(*arrays, a[:, None], x[None]), 1)(y)
    assert_close(out, (wide(y)[pattern.row] * wide(x)[pattern.col, None]).T)
