import io

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular
from sparse_reference import MATRIX_NAMES, ragged, real_matrix
from support import assert_close, kernel_calls, leaves, message_of, on, opcheck, ops, uniform, wide

import torch_sparse_ascend as tsa

both_triangles = pytest.mark.parametrize("upper", [False, True])
both_diagonals = pytest.mark.parametrize("unit", [False, True])


def solvable(m, device, *batch, dtype=torch.float32, repeats=True, longest=6):
    """A shuffled matrix with entries in both triangles. With repeats, its diagonal has two parts."""
    pattern, diagonal = ragged(m, m, longest), torch.arange(m).repeat(2)
    row, col = torch.cat([pattern.row, diagonal]), torch.cat([pattern.col, diagonal])
    if not repeats:
        row, col = torch.stack([row, col]).unique(dim=1)
    shuffle = torch.randperm(len(row))
    row, col = row[shuffle], col[shuffle]
    values = uniform(*batch, len(row), dtype=dtype) / longest + (row == col)
    return tsa.SparseMatrix.from_coo(*on(device, row, col, values), (m, m))


def reference(A, values, b, upper, unit=False):
    (row, col), m = A.indices().cpu(), A.shape[0]
    flat = wide(values).new_zeros(*values.shape[:-1], m * m)
    dense = flat.index_add(-1, row * m + col, wide(values)).unflatten(-1, (m, m))
    triangle = dense.triu(int(unit)) if upper else dense.tril(-int(unit))
    return (triangle + int(unit) * torch.eye(m)).inverse() @ wide(b)


def test_ignored_entries_reach_neither_the_answer_nor_its_derivatives(device):
    nan = torch.nan
    dense = torch.tensor([[2, nan, nan], [1, 4, nan], [-1, 3, 5]])
    A, b = tsa.SparseMatrix(dense.to(device)), torch.tensor([2.0, 9, 20], device=device)
    (values,) = leaves([A.values])
    x = A.with_values(values).solve_triangular(b, upper=False)
    x.sum().backward()
    assert x.tolist() == [1, 2, 3]
    assert_close(values.grad, [-0.55, 0, 0, -0.1, -0.2, 0, -0.2, -0.4, -0.6])
    assert values.grad.cpu()[dense.isnan().flatten()].tolist() == [0, 0, 0]

    plan = tsa.SolvePlan(A, upper=False)
    assert_close(torch.func.jvp(lambda v: plan(v, b), (A.values,), (A.values,))[1], [-1, -2, -3])
    hollow = tsa.SparseMatrix(dense.fill_diagonal_(nan).to(device))
    assert hollow.solve_triangular(b, upper=False, unitriangular=True).tolist() == [2, 7, 1]


@both_triangles
@both_diagonals
@pytest.mark.parametrize("repeats", [False, True])
def test_values(repeats, upper, unit, dtype, device):
    A = solvable(37, device, dtype=dtype, repeats=repeats)
    plan = tsa.SolvePlan(A, upper=upper, unitriangular=unit)
    for shape in [(37,), (37, 5)]:
        b = uniform(*shape, dtype=dtype).to(device)
        expected = reference(A, A.values, b, upper, unit)
        for x in (A.solve_triangular(b, upper=upper, unitriangular=unit), plan(A.values, b)):
            assert x.dtype == dtype
            assert_close(x, expected)
        transposed = reference(A.T, A.values, b, not upper, unit)
        assert_close(plan(A.values, b, transpose=True), transposed)
        assert_close(A.T.solve_triangular(b, upper=not upper, unitriangular=unit), transposed)
        adjoint = A.H.packed().solve_triangular(b, upper=upper, unitriangular=unit)
        assert_close(adjoint, reference(A.T, A.values.conj(), b, upper, unit))


@pytest.mark.parametrize("width", [0, 1, 2, 3, 7, 16, 17, 33, 64, 65, 70, 131, 300])
def test_every_width(width, device):
    A, b = solvable(300, device, longest=12), uniform(width, 300).T
    x = tsa.SolvePlan(A, upper=True)(A.values, *on(device, b))
    assert x.is_contiguous()
    assert_close(x, reference(A, A.values, b, upper=True))


@pytest.mark.parametrize("batch", [(), (2,), (3, 1), (0, 1)])
@pytest.mark.parametrize("shape", [(9,), (9, 4), (2, 9, 4)])
def test_batches_broadcast_as_in_matmul(shape, batch, device):
    A, b = solvable(9, device, *batch, repeats=False), uniform(*shape).to(device)
    assert_close(A.solve_triangular(b, upper=False), reference(A, A.values, b, upper=False))


@both_triangles
@both_diagonals
def test_sorted_rows(upper, unit, dtype, device):
    A, b = solvable(40, device, dtype=dtype).coalesce(), uniform(80, dtype=dtype).to(device)[::2]
    for matrix in (A, A.H):
        expected = reference(matrix, matrix.values, b, upper, unit)
        assert_close(matrix.solve_triangular(b, upper=upper, unitriangular=unit), expected)
        plan = tsa.SolvePlan(matrix, upper=upper, unitriangular=unit)
        assert_close(plan(matrix.values, b), expected)


def test_empty_matrices(device):
    empty = tsa.SparseMatrix(torch.zeros(0, 0, device=device))
    assert empty.solve_triangular(torch.ones(0, 2, device=device), upper=True).shape == (0, 2)
    zeros, b = tsa.SparseMatrix(torch.zeros(3, 3, device=device)), uniform(3).to(device)
    assert torch.equal(zeros.solve_triangular(b, upper=True, unitriangular=True), b)


@both_triangles
def test_one_long_chain_and_one_long_row(upper, device):
    m = 6000
    chain = sparse.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(m, m)).tolil()
    chain[m - 1, : m - 1] = -1.0
    step = -1 if upper else 1
    A = tsa.SparseMatrix(chain.tocsr()[::step, ::step]).to(device, torch.float32)
    b = torch.tensor(([1.0] + [0] * (m - 1))[::step], device=device)
    assert tsa.SolvePlan(A, upper=upper)(A.values, b).tolist()[::step] == [1] * (m - 1) + [m - 1]


@pytest.mark.parametrize("name", [name for name in MATRIX_NAMES if name != "lp_e226"])
@both_triangles
def test_real_matrices_match_scipy(name, upper, device):
    """Most have zeros on the diagonal, so it is made dominant."""
    matrix = real_matrix(name)
    matrix = matrix.real if device == "npu" else matrix
    matrix = sparse.csr_array(matrix + sparse.diags_array(2 * abs(matrix).sum(1) + 1.0))
    b = uniform(matrix.shape[0], 2, dtype=torch.from_numpy(matrix.data).dtype)
    triangle = sparse.csr_array((sparse.triu if upper else sparse.tril)(matrix))
    expected = spsolve_triangular(triangle, b.numpy(), lower=not upper)
    dtype = torch.float32 if device == "npu" else b.dtype
    A, b = tsa.SparseMatrix(matrix).to(device, dtype), b.to(device, dtype)
    assert_close(A.solve_triangular(b, upper=upper), expected)
    assert_close(tsa.SolvePlan(A, upper=upper)(A.values, b[:, 0]), expected[:, 0])


def test_a_zero_pivot_spoils_only_the_rows_that_use_it(device):
    dense = torch.tensor([[1.0, 0, 0, 0], [0, 2, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1]])
    A = tsa.SparseMatrix(dense.to(device))
    values = A.values * torch.tensor([0.0, 1, 1, 1, 1, 1], device=device)
    x = A.with_values(values).solve_triangular(torch.ones(4, device=device), upper=False).cpu()
    assert np.isfinite(x.numpy()).tolist() == [False, True, False, True]
    assert x[1::2].tolist() == [0.5, 0.5]


@both_diagonals
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("batch, shape", [((), (7,)), ((2,), (7,)), ((), (2, 7, 3))])
def test_derivatives(batch, shape, repeats, unit, device):
    dtype = torch.float32 if device == "npu" else torch.complex128
    A = solvable(7, device, *batch, dtype=dtype, repeats=repeats)
    inputs = A.values, uniform(*shape, dtype=dtype).to(device)
    tangents = tuple(uniform(*t.shape, dtype=dtype).to(device) for t in inputs)

    def derivatives(solve):
        gradient = torch.func.grad(lambda *x: solve(*x).sin().real.sum(), argnums=(0, 1))
        second = torch.func.vjp(gradient, *inputs)[1](tangents)
        first, mixed = torch.func.jvp(gradient, inputs, tangents)
        return torch.func.jvp(solve, inputs, tangents)[1], *first, *mixed, *second

    ours = derivatives(
        lambda v, b: A.with_values(v).solve_triangular(b, upper=True, unitriangular=unit)
    )
    expected = derivatives(lambda v, b: reference(A, v, b, True, unit))
    for actual, wanted in zip(ours, expected, strict=True):
        assert_close(actual, wanted, ulps=300)


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (0, 1)])
def test_vmap_is_one_call(axes, device):
    A = solvable(6, device, 4, repeats=False)
    plan = tsa.SolvePlan(A, upper=False)
    values, b = A.values, uniform(6, 4).to(device)
    inputs = values if axes[0] == 0 else values[0], b if axes[1] == 1 else b[:, 0]
    with kernel_calls() as calls:
        x = torch.vmap(plan, axes)(*inputs)
    assert len(calls) == 1
    assert_close(x, torch.vmap(lambda v, b: reference(A, v, b, False), axes)(*inputs))


@pytest.mark.parametrize("repeats", [False, True])
def test_a_plan_compiles_and_exports(repeats, device, backend):
    A = solvable(20, device, repeats=repeats)
    plan = tsa.SolvePlan(A, upper=False)
    compiled = torch.compile(lambda *x: plan(*x), backend=backend, fullgraph=True, dynamic=True)
    for width, stance in [(3, "default"), (5, "fail_on_recompile")]:
        inputs = leaves([A.values * width, uniform(20, width).to(device)])
        with torch.compiler.set_stance(stance):
            x = compiled(*inputs)
        expected = reference(A, *inputs, upper=False)
        assert_close(x, expected)
        gradients = (torch.autograd.grad(out.square().sum(), inputs) for out in (x, expected))
        for actual, wanted in zip(*gradients, strict=True):
            assert_close(actual, wanted)

    class Solver(torch.nn.Module):
        def forward(self, values, b):
            return plan(values, b)

    assert_close(
        torch.export.export(Solver(), tuple(inputs), strict=False).module()(*inputs), expected
    )


def test_opcheck(device):
    A = solvable(6, device, repeats=False)
    analysis = tsa.SolvePlan(A, upper=True)._analysis
    operands = leaves([A.values, uniform(6, 2).to(device)])
    opcheck(
        ops._sparse_solve.default, (*operands, [*analysis.own, *analysis.of_transpose], True, False)
    )


@pytest.mark.parametrize("repeats", [False, True])
def test_autocast_promotes(repeats, device):
    A, b = solvable(9, device, repeats=repeats), uniform(9, dtype=torch.bfloat16).to(device)
    with torch.autocast(device, dtype=torch.bfloat16):
        x = A.solve_triangular(b, upper=True)
    assert x.dtype == torch.float32
    assert_close(x, reference(A, A.values, b, upper=True))


def test_a_plan_is_saved_moved_and_made_in_inference_mode(device):
    A, b, file = solvable(9, device), uniform(9), io.BytesIO()
    with torch.inference_mode():
        plan = tsa.SolvePlan(A, upper=True, unitriangular=True)
    torch.save(plan.to("cpu"), file)
    file.seek(0)
    for same in (plan, torch.load(file).to(device)):
        x = same(*leaves([A.values, b.to(device)]))
        assert_close(x, reference(A, A.values, b, upper=True, unit=True))
        x.sum().backward()


def test_errors(device):
    A = tsa.SparseMatrix(torch.tensor([[1.0, 0, 0], [1, 0, 2], [0, 0, 1]], device=device))
    plan, b = tsa.SolvePlan(A, upper=True, unitriangular=True), torch.ones(3, device=device)
    for upper in (False, True):
        missing = message_of(ValueError, A.solve_triangular, b, upper=upper)
        assert "row 1 stores no diagonal entry" in missing
        assert message_of(ValueError, tsa.SolvePlan, A, upper=upper) == missing
    oblong = tsa.SparseMatrix(torch.ones(3, 2, device=device))
    assert "[3, 2]; it must be square" in message_of(ValueError, tsa.SolvePlan, oblong, upper=True)
    assert "b has shape [2]; it must be [3] or" in message_of(ValueError, plan, A.values, b[:2])
    assert "values has shape [3]; it must be [*, 4]" in message_of(ValueError, plan, b, b)
    assert "b has dtype torch.float16" in message_of(TypeError, plan, A.values, b.half())
    assert "b is a list" in message_of(
        TypeError, A.T.solve_triangular, [1], upper=True, unitriangular=True
    )
    assert "values is a SparseMatrix" in message_of(TypeError, plan, A, b)
    assert "a matrix is a Tensor" in message_of(TypeError, tsa.SolvePlan, b, upper=True)
    assert "torch.int32" in message_of(NotImplementedError, plan, A.values.int(), b.int())


@pytest.mark.only("cpu")
@pytest.mark.parametrize("columns", [1, 2, 8])
def test_an_infinite_complex_pivot_gives_zero(columns):
    A = tsa.SparseMatrix(torch.tensor([torch.inf, 1], dtype=torch.complex64).diag())
    x = A.solve_triangular(torch.ones(2, columns, dtype=A.dtype), upper=False)
    assert x.tolist() == [[0] * columns, [1] * columns]


@pytest.mark.only("cpu")
@pytest.mark.parametrize("unit", [False, True])
def test_gradients_change_no_bit_of_a_solve_without_a_plan(unit):
    A, b = solvable(40, "cpu", repeats=False).coalesce(), uniform(40)
    values, learned = leaves([A.values, b])
    x = A.solve_triangular(b, upper=True, unitriangular=unit)
    assert torch.equal(
        A.with_values(values).solve_triangular(learned, upper=True, unitriangular=unit), x
    )
