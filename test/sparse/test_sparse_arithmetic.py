import copy
import operator
import re
from pathlib import Path

import pytest
import torch
from scipy import sparse
from sparse_reference import MATRIX_NAMES, ragged, real_matrix
from support import assert_close, kernel_calls, leaves, message_of, on, opcheck, ops, uniform, wide
from torch._inductor.utils import run_and_get_code

import torch_sparse_ascend as tsa
from torch_sparse_ascend._core.torch_private import IS_BEFORE_2_10

PLANS = {operator.add: tsa.SumPlan, operator.matmul: tsa.ProductPlan}
planned = pytest.mark.parametrize("operation", PLANS, ids=lambda operation: operation.__name__)
FORMS = ["sorted", "repeats", "shuffled", "transposed"]


def drawn(rows, columns, device, *batch, form="repeats", dtype=torch.float32):
    if form == "transposed":
        return drawn(columns, rows, device, *batch, form="sorted", dtype=dtype).T
    pattern = ragged(rows, columns, longest=6 if columns else 0)
    indices = torch.stack([pattern.row, pattern.col])
    if form != "repeats" and indices.numel():
        indices = indices.unique(dim=1)
    if form == "shuffled":
        indices = indices[:, torch.randperm(indices.shape[1])]
    values = uniform(*batch, indices.shape[1], dtype=dtype)
    return tsa.SparseMatrix.from_coo(*on(device, *indices, values), (rows, columns))


def dense(A, values=None):
    """Differentiable, and independent of `to_dense`."""
    values, (row, col) = wide(A.values if values is None else values), A.indices().cpu()
    flat = values.new_zeros(*values.shape[:-1], A.shape.numel())
    return flat.index_add(-1, row * A.shape[1] + col, values).unflatten(-1, A.shape)


def structure(A):
    return dense(A, torch.ones(A.nnz))


def assert_is(C, expected, pattern):
    """Also that entries are sorted and unique, and that both orientations agree."""
    assert torch.equal(C.indices().cpu(), pattern.nonzero().T)
    assert_close(C.values, expected[..., pattern != 0])
    identity = torch.eye(C.shape[0]).to(C.device, C.dtype)
    assert_close(C.T @ identity, expected.mT)


@pytest.mark.parametrize("second", FORMS)
@pytest.mark.parametrize("first", FORMS)
def test_every_form_of_operand(first, second, device):
    A, B = drawn(9, 7, device, form=first), drawn(9, 7, device, form=second)
    assert_is(A + B, dense(A) + dense(B), structure(A) + structure(B))
    assert_is(A.packed() - B, dense(A) - dense(B), structure(A) + structure(B))
    assert_is(A @ B.T, dense(A) @ dense(B).T, structure(A) @ structure(B).T)
    assert_is(A + A, 2 * dense(A), structure(A))


@pytest.fixture
def unknown_sizes():
    """In later releases of torch, fullgraph=True implies this."""
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=IS_BEFORE_2_10):
        yield


@pytest.mark.parametrize("form", FORMS)
def test_scalar_multiples(form, device, backend, unknown_sizes):
    A = drawn(9, 7, device, form=form)
    (scalar,) = leaves([torch.tensor(2.0, device=device)])
    for C in (2 * A, A * 2.0, scalar * A, A.packed() * scalar, A / 0.5, -(-2 * A)):
        assert_is(C, 2 * dense(A), structure(A))
    assert_close(torch.autograd.grad((scalar * A).values.sum(), scalar)[0], dense(A).sum(), 300)

    x = uniform(7).to(device)
    compiled = torch.compile(lambda A, c: (c * A) @ x, backend=backend, fullgraph=True)
    assert_close(compiled(A, 3.0), 3 * dense(A) @ wide(x))

    class Doubled(torch.nn.Module):
        def forward(self, A):
            return (2.0 * A) @ x

    assert_close(
        torch.export.export(Doubled(), (A,), strict=False).module()(A), 2 * dense(A) @ wide(x)
    )


def test_a_compiled_multiple_tells_sorted_matrices_from_others(device, unknown_sizes):
    crow, values = torch.tensor([0, 2]), torch.tensor([1.0, 2])
    double = torch.compile(lambda A: (2 * A).values, backend="aot_eager", fullgraph=True)
    for col, expected in (([0, 1], [2, 4]), ([1, 0], [4, 2]), ([1, 1], [6]), ([0, 1], [2, 4])):
        A = tsa.SparseMatrix.from_csr(*on(device, crow, torch.tensor(col), values), (1, 2))
        assert double(A).tolist() == expected


@planned
@pytest.mark.parametrize("form", ["sorted", "repeats"])
@pytest.mark.parametrize("batches", [((), ()), ((2,), ()), ((3, 1), (2,))])
def test_plans_take_new_values(batches, form, operation, dtype, device):
    A, B = drawn(8, 8, device, form=form), drawn(8, 8, device, form=form)
    plan = PLANS[operation](A, B)
    a, b = (
        uniform(*s, M.nnz, dtype=dtype).to(device) for s, M in zip(batches, (A, B), strict=True)
    )
    C = plan(a, b)
    assert C.dtype == dtype
    assert_is(C, operation(dense(A, a), dense(B, b)), operation(structure(A), structure(B)))


def test_integers_are_exact(device):
    matrix = torch.tensor([[4097, 0, 1], [0, -4099, 0], [3, 0, 0]], dtype=torch.int32)
    A = tsa.SparseMatrix(matrix.to(device))
    assert torch.equal((A @ A - 2 * A).to_dense().cpu(), matrix @ matrix - 2 * matrix)


@pytest.mark.parametrize(
    "summed",
    [lambda A: A.to_dense(), lambda A: A.coalesce().values, lambda A: (A + A.T).values],
    ids=["to_dense", "coalesce", "sum"],
)
def test_repeated_entries_are_summed_in_a_fixed_order(summed, device):
    row, col = torch.randint(3, (2, 500))
    A = tsa.SparseMatrix.from_coo(*on(device, row, col, uniform(2, 500)), (3, 3))
    assert torch.equal(summed(A), summed(A))


@pytest.mark.only("cpu", "cuda")
def test_compiled_sums_of_repeats_have_no_atomics(device):
    row, col = torch.randint(3, (2, 100_000))
    A = tsa.SparseMatrix.from_coo(*on(device, row, col, uniform(100_000)), (3, 3))
    plan = tsa.SumPlan(A, A)
    summed = torch.compile(lambda A: plan(A.values, A.values).values.view(3, 3) + A.to_dense())
    out, (code,) = run_and_get_code(summed, A)
    assert not re.search(r"atomic_add(\(|_vec)", code)
    assert_close(out, 3 * dense(A), ulps=1000)


@pytest.mark.parametrize("form", FORMS)
def test_to_dense_compiles(form, device, backend, unknown_sizes):
    A = drawn(9, 7, device, form=form)
    to_dense = torch.compile(lambda A: A.to_dense(), backend=backend, fullgraph=True)
    assert torch.equal(to_dense(A), A.to_dense())


def test_half_types_round_once(device):
    index, values = torch.zeros(3072, dtype=torch.long), torch.ones(3072, dtype=torch.bfloat16)
    A = tsa.SparseMatrix.from_coo(*on(device, index, index, values), (1, 1))
    half = tsa.SparseMatrix(torch.full((1, 1), 0.5, dtype=torch.bfloat16, device=device))
    assert [C.values.item() for C in (A + A, A @ half, A * 0.5)] == [6144, 1536, 1536]


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1)])
def test_empty_sizes(shape, device):
    A = drawn(*shape, device)
    assert_is(A + A, 2 * dense(A), structure(A))
    assert_is(A @ A.T, dense(A) @ dense(A).T, structure(A) @ structure(A).T)


def test_cancelled_entries_stay_and_nan_keeps_to_its_own(device):
    A = tsa.SparseMatrix(torch.tensor([[torch.nan, 0], [0, 2]], device=device))
    B = tsa.SparseMatrix(torch.tensor([[0.0, 1], [3, 0]], device=device))
    assert (B - B).values.tolist() == [0, 0]
    assert (A + B).values.tolist()[1:] == [1, 3, 2]
    assert (A @ B).values.tolist()[1:] == [6]


@pytest.mark.parametrize("name", MATRIX_NAMES)
def test_real_matrices_match_scipy(name, device):
    matrix = real_matrix(name)
    matrix = matrix.real if device == "npu" else matrix
    matrix = matrix / abs(matrix).max()
    A = tsa.SparseMatrix(matrix)
    A = A.to(device, torch.float32 if device == "npu" else A.dtype)

    def assert_matches(C, expected):
        ours = sparse.csr_array((wide(C.values).numpy(), C.indices().cpu().numpy()), C.shape)
        assert ours.nnz == C.nnz
        assert abs(ours - expected).max() <= 50 * torch.finfo(C.dtype).eps * abs(expected).max()

    assert_matches(A.T.coalesce(), matrix.T)
    if matrix.shape[0] == matrix.shape[1]:
        assert_matches(A - 0.5 * A.T, matrix - 0.5 * matrix.T)
    # The host model would take a minute over the largest products.
    rows = slice(40 if device == "npu" and matrix.nnz > 25_000 else None)
    left = tsa.SparseMatrix(matrix[rows]).to(device, A.dtype)
    assert_matches(left @ A.H, matrix[rows] @ matrix.conj().T)


@planned
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_derivatives(batch, form, operation, device):
    dtype = torch.float32 if device == "npu" else torch.complex128
    A, B = (drawn(6, 6, device, *shape, form=form, dtype=dtype) for shape in (batch, ()))
    inputs = A.values, B.values
    tangents = tuple(uniform(*t.shape, dtype=dtype).to(device) for t in inputs)

    def derivatives(function):
        gradient = torch.func.grad(lambda *x: (function(*x) / 4).sin().real.sum(), argnums=(0, 1))
        first, mixed = torch.func.jvp(gradient, inputs, tangents)
        only_b = torch.func.jvp(lambda b: function(inputs[0], b), inputs[1:], tangents[1:])[1]
        return only_b, *first, *mixed, *torch.func.vjp(gradient, *inputs)[1](tangents)

    ours = derivatives(lambda a, b: operation(A.with_values(a), B.with_values(b)).to_dense())
    expected = derivatives(lambda a, b: operation(dense(A, a), dense(B, b)))
    for actual, wanted in zip(ours, expected, strict=True):
        assert_close(actual, wanted, ulps=100)


@planned
def test_vmap_does_not_loop(operation, device):
    A, B = drawn(6, 6, device, 5, form="sorted"), drawn(6, 6, device, form="sorted")
    plan = PLANS[operation](A, B)
    with kernel_calls() as calls:
        out = torch.vmap(lambda a: plan(a, B.values).to_dense(), 1)(A.values.T)
    assert len(calls) < len(A.values)
    assert_close(out, operation(dense(A), dense(B)))


@planned
@pytest.mark.parametrize("form", ["sorted", "repeats"])
def test_a_plan_compiles(form, operation, device, backend):
    A, B = drawn(8, 8, device, form=form), drawn(8, 8, device, form="transposed")
    plan, x = PLANS[operation](A, B), uniform(8).to(device)
    inputs = leaves([A.values, B.values])
    out = torch.compile(lambda a, b: plan(a, b) @ x, backend=backend, fullgraph=True)(*inputs)
    expected = operation(dense(A, inputs[0]), dense(B, inputs[1])) @ wide(x)
    assert_close(out, expected)
    gradients = (torch.autograd.grad(y.square().sum(), inputs) for y in (out, expected))
    for actual, wanted in zip(*gradients, strict=True):
        assert_close(actual, wanted)
    C = torch.compile(lambda a, b: plan(a, b), backend=backend, fullgraph=True)(*inputs)
    assert_close(C @ x, expected)


def test_without_a_plan_compiled_code_falls_back_to_eager(device, backend):
    A, x = (
        tsa.SparseMatrix(torch.tensor([[1.0, 0], [1, 2]], device=device)),
        torch.tensor([2.0, 10]),
    )

    def solve(A, x):
        return (A @ A + A).solve_triangular(x, upper=False)

    assert torch.compile(solve, backend=backend)(A, x.to(device)).tolist() == [1, 1]


@pytest.mark.only("cpu")
def test_opcheck():
    A, B = drawn(6, 6, "cpu", 2, form="sorted"), drawn(6, 6, "cpu", form="shuffled")
    values, total = leaves([A.values, B.values]), tsa.SumPlan(A, B)._analysis
    opcheck(ops._add_entries.default, (*values, list(total.places), False))
    result, of_a, of_b = tsa.ProductPlan(A, B)._analysis
    opcheck(
        ops._multiply_entries.default, (*values, of_a.encoded() + of_b.encoded() + result.encoded())
    )


@pytest.mark.parametrize("form", ["sorted", "repeats"])
def test_a_sum_of_mixed_dtypes_promotes_under_autocast(form, device):
    A = drawn(5, 5, device, form=form)
    with torch.autocast(device, torch.bfloat16):
        square, difference = A @ A, A - A @ A
    assert (square.dtype, difference.dtype) == (torch.bfloat16, torch.float32)
    assert_close(difference.to_dense(), dense(A) - dense(square))


def test_autocast(device):
    A = drawn(6, 6, device, form="sorted")
    with torch.autocast(device, dtype=torch.bfloat16):
        assert [C.dtype for C in (A @ A, A + A, 2 * A)] == [torch.bfloat16, A.dtype, A.dtype]


@planned
def test_a_plan_is_copied_and_moved(operation, device):
    A, B = drawn(6, 6, "cpu"), drawn(6, 6, "cpu", form="transposed")
    plan = copy.deepcopy(PLANS[operation](A, B)).to(device)
    C = plan(*on(device, A.values, B.values))
    assert_is(C, operation(dense(A), dense(B)), operation(structure(A), structure(B)))


@pytest.mark.only("cpu")
def test_plans_of_format_1_still_open():
    """All three were made from [[1, 0], [1, 2]]."""
    solve, total, product = torch.load(Path(__file__).with_name("plans_format_1.pt"))
    values = torch.tensor([1.0, 1, 2])
    assert solve(values, torch.tensor([1.0, 5])).tolist() == [1, 2]
    assert total(values, values).values.tolist() == [2, 2, 4]
    assert product(values, values).values.tolist() == [1, 3, 4]


def test_a_product_too_large_is_refused_with_its_size(device):
    column = tsa.SparseMatrix(torch.ones(1_000_000, 1, device=device))
    message = message_of(ValueError, operator.matmul, column, column.T)
    assert "1000000 by 1000000 result takes 1,000,000,000,000 multiplications" in message


def test_memory_follows_the_entries_or_the_product_is_refused(device):
    A = tsa.SparseMatrix(torch.ones(500, 500, device=device))
    if device == "cpu":
        assert (A @ A).values.unique().tolist() == [500]
    else:
        assert "125,000,000 multiplications" in message_of(ValueError, operator.matmul, A, A)


def test_errors(device):
    A = drawn(3, 4, device, form="sorted")
    assert "shapes [3, 4] and [4, 3]" in message_of(ValueError, operator.add, A, A.T)
    assert "shapes [3, 4] and [3, 4]" in message_of(ValueError, operator.matmul, A, A)
    for operation, B in ((operator.sub, A), (operator.matmul, A.T)):
        assert "torch.float16" in message_of(TypeError, operation, A, B.to(torch.float16))
        assert "torch.bool" in message_of(TypeError, operation, A.to(torch.int32), B.to(torch.bool))
        assert "b is on meta" in message_of(ValueError, operation, A, B.to("meta"))
    assert "b has shape [1]" in message_of(ValueError, tsa.SumPlan(A, A), A.values, A.values[:1])
    repeats = drawn(3, 4, device, 2)
    assert "b has batch axes [3]" in message_of(
        ValueError, operator.add, repeats, drawn(3, 4, device, 3)
    )
    assert "use @" in message_of(TypeError, operator.mul, A, A)
    assert "has shape [4]" in message_of(ValueError, operator.mul, A, torch.ones(4))
    assert "is complex" in message_of(TypeError, operator.mul, 1j, A)
    assert "unsupported operand" in message_of(TypeError, operator.add, A, 1)
