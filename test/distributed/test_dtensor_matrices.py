"""The triangular ops, and sparse products with a replicated matrix."""

import itertools
from functools import partial

import pytest
import torch
from ranks import compare, on_ranks, spread
from support import message_of, ops, refused_before_2_10
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import torch_sparse_ascend as tsa

R, S0, S1, S2 = Replicate(), Shard(0), Shard(1), Shard(2)


def triangle(*batch, m=5):
    return torch.rand(*batch, m, m) + 3 * torch.eye(m)


def pattern(rows=6, columns=5):
    """With its entries out of order."""
    row, col = torch.randint(rows, (14,)), torch.randint(columns, (14,))
    return tsa.SparseMatrix.from_coo(row, col, torch.randn(14), (rows, columns))


@on_ranks("2", "3")
@pytest.mark.parametrize("name", ["trmm", "triangular_solve"])
def test_triangular_flags_decide_which_axis_stays_sharded(mesh, name):
    # With a square b, only the flags tell the calls apart.
    a, b = (triangle(), R), (torch.randn(5, 5), S1)
    for flags in itertools.product([True, False], repeat=4):
        options = dict(zip(["left", "upper", "transpose", "unitriangular"], flags, strict=True))
        x, *calls = compare(mesh, partial(getattr(ops, name), alpha=2, **options), a, b)
        assert x.placements == ((S1,) if options["left"] else (S0,))
        assert (calls == [[], []]) == options["left"]


@on_ranks("3", "2x2")
@pytest.mark.parametrize("function", [tsa.trmm, tsa.triangular_solve])
def test_triangular_batches_and_tensor_alpha(mesh, function):
    def scaled(a, b, alpha):
        return function(a, b, upper=False, alpha=alpha)

    both = (S0, S2)[-mesh.ndim :]
    for a, b in [
        ((triangle(), R), (torch.randn(2, 5, 4), S0)),
        ((triangle(), R), (torch.randn(3, 5, 2), both)),
        ((triangle(4), S0), (torch.randn(4, 5, 3), S0)),
        ((triangle(2, 1), S0), (torch.randn(3, 5, 2), R)),
        ((triangle(4), S0), (torch.randn(5), R)),
    ]:
        _, *calls = compare(mesh, scaled, a, b, (torch.tensor(1.5), R), order=2)
        assert calls == [[], []]
    for of_a, of_b in (S0, R), (None, S0), (Partial(), Partial()), (S1, None):
        compare(mesh, scaled, (triangle(), of_a), (torch.randn(5, 4), of_b), (torch.rand(()), None))


@on_ranks("2", "3")
def test_sparse_ops_take_a_plain_or_a_replicated_pattern(mesh):
    csr = pattern(5, 5).to_torch()
    plain = csr.crow_indices(), csr.col_indices()
    for n, transpose, replicated in itertools.product([4, 2], [False, True], [False, True]):

        def product(op, values, x, y, transpose=transpose, replicated=replicated):
            is_spread = replicated and type(x) is not torch.Tensor
            arrays = [spread(t, mesh, R) for t in plain] if is_spread else plain
            return op(*arrays, values, (5, 5), x, y, alpha=2, beta=3, transpose=transpose)

        for op, shape, placed in (ops.spmm, [5, n], S1), (ops.spmv, [n, 5], S0):
            operands = (csr.values(), R), (torch.randn(shape), placed), (torch.randn(shape), placed)
            out, *calls = compare(mesh, partial(product, op), *operands)
            assert (out.placements, calls) == ((placed,), [[], []])


@on_ranks("2")
def test_sizes_are_not_remembered_between_calls(mesh):
    crow, col, x = torch.tensor([0, 1, 2]), torch.tensor([0, 1]), torch.randn(2, 3)
    for columns in 2, 4, 3:
        compare(
            mesh,
            lambda v, x, n=columns: ops.spmm(crow, col, v, (2, n), x, transpose=True),
            (torch.randn(2), R),
            (x, S1),
        )


@on_ranks("3", "2x2")
def test_sparse_matrix_products(mesh):
    A = pattern()
    for product, x, placed in [
        (lambda A, x: A @ x, torch.randn(5, 4), S1),
        (lambda A, x: A.T @ x, torch.randn(6, 2), S1),
        (lambda A, x: A @ x, torch.randn(4, 5, 3), (S2, S0)[-mesh.ndim :]),
        (lambda A, x: x @ A, torch.randn(4, 6), S0),
        (lambda A, x: x @ A.T, torch.randn(3, 2, 5), S1),
        (tsa.spmv, torch.randn(4, 5), S0),
        (partial(tsa.spmm, transpose=True), torch.randn(6, 4), S1),
    ]:
        for constant in A, A.packed():
            _, *calls = compare(mesh, partial(product, constant), (x, placed))
            assert calls == [[], []]

        def learned(values, x, product=product):
            return product(A.with_values(values), x)

        _, *calls = compare(mesh, learned, (A.values, R), (x, placed), order=2)
        assert calls == [[], []]
        _, forward, backward = compare(mesh, learned, (A.values, None), (x, placed))
        assert (forward, set(backward)) == ([], {"all_reduce"})


@on_ranks("3")
def test_sparse_products_under_any_placements(mesh):
    A = pattern()
    for of_values, of_x in itertools.product([None, S0, S1, Partial()], [R, S0, S1, Partial()]):
        values, x = (torch.randn(2, A.nnz), of_values), (torch.randn(5, 4), of_x)
        compare(mesh, lambda v, x: A.with_values(v) @ x, values, x)
        compare(mesh, lambda v, x: x.T @ A.with_values(v).T, values, x)
    compare(mesh, lambda v, x: A.with_values(v) @ x, (values[0], S0), (torch.randn(5), S0))
    values, x = (torch.randn(n, dtype=torch.complex128) for n in (A.nnz, (6, 4)))
    with refused_before_2_10(r"needs torch 2\.10"):
        compare(mesh, lambda v, x: A.with_values(v).H @ x, (values, R), (x, S1))


@on_ranks("3")
def test_sparse_functions_with_y_and_tensor_scalars(mesh):
    A = pattern()
    for matrix, (of_y, of_scalars) in itertools.product([A, A.to_torch()], [(S2, R), (None, None)]):
        _, forward, _ = compare(
            mesh,
            lambda x, y, alpha, beta, A=matrix: tsa.spmm(A, x, y, alpha=alpha, beta=beta),
            (torch.randn(5, 2), S1),
            (torch.randn(3, 6, 2), of_y),
            *((torch.rand(()), of_scalars) for _ in range(2)),
        )
        assert forward == []

    csr, x = A.to_torch().requires_grad_(), torch.randn(5, 4)
    (expected,) = torch.autograd.grad(tsa.spmm(csr, x).square().sum(), csr)
    (actual,) = torch.autograd.grad(tsa.spmm(csr, spread(x, mesh, S1)).square().sum(), csr)
    torch.testing.assert_close(actual, expected)

    # One rank's shards of these would fit.
    x, y = spread(torch.ones(5, 3), mesh, S1), torch.ones(6, 1)
    assert "y must have size 3" in message_of(ValueError, tsa.spmm, A, x, y)


@on_ranks("3", "2x2")
def test_sddmm_over_a_sharded_depth_is_a_pending_sum(mesh):
    A = pattern()
    csr = A.to_torch()
    for sample in partial(tsa.sddmm, A), partial(ops.sddmm, csr.crow_indices(), csr.col_indices()):
        for a, b, placed in [
            ((torch.randn(6, 4), S1), (torch.randn(4, 5), S0), Partial()),
            (
                (torch.randn(6, 5), (S1,) * mesh.ndim),
                (torch.randn(5, 5), (S0,) * mesh.ndim),
                Partial(),
            ),
            ((torch.randn(2, 6, 3), S0), (torch.randn(3, 5), R), S0),
        ]:
            out, *calls = compare(mesh, sample, a, b, order=2)
            assert (out.placements[-1], calls) == (placed, [[], []])
        compare(mesh, sample, (torch.randn(6, 4), S0), (torch.randn(4, 5), S1))


@on_ranks("3", "2x2")
def test_sparse_triangular_solve(mesh):
    row, col = pattern(5, 5).indices()
    indices = (torch.cat([torch.arange(5), index]) for index in (row, col))
    with_repeats = tsa.SparseMatrix.from_coo(*indices, torch.rand(19) + 1, (5, 5))
    for A in with_repeats, with_repeats.coalesce():
        for solve in (
            lambda v, b, A=A: A.with_values(v).solve_triangular(b, upper=True),
            partial(tsa.SolvePlan(A, upper=False), transpose=True),
        ):
            for values, b in [
                ((A.values, R), (torch.randn(5, 2), S1)),
                ((A.values, R), (torch.randn(4, 5, 3), (S2, S0)[-mesh.ndim :])),
                ((torch.rand(4, A.nnz) + 1, S0), (torch.randn(5), R)),
            ]:
                _, forward, backward = compare(mesh, solve, values, b, order=2)
                assert forward == []
                assert set(backward) <= ({"all_reduce"} if A is with_repeats else set())
            compare(mesh, solve, (A.values, None), (torch.randn(5, 4), S0))
            compare(mesh, solve, (A.values, S0), (torch.randn(5), None))


@on_ranks("3")
def test_the_rest_of_a_matrix_with_dtensor_values(mesh):
    given = pattern(5, 5)
    for A in given, given.coalesce().T:
        for member in (
            lambda A: A.to_dense(),
            lambda A: A.coalesce().values,
            lambda A: (2 * A - A.T).values,
            lambda A: (A @ A).values,
        ):
            for values, placed in (A.values, R), (torch.randn(4, A.nnz), S0):
                _, *calls = compare(
                    mesh, lambda v, A=A, member=member: member(A.with_values(v)), (values, placed)
                )
                assert calls == [[], []]

    def packed_product(values, x):
        is_spread = isinstance(x, DTensor)
        row, col = (spread(index, mesh, R) if is_spread else index for index in A.indices())
        return tsa.SparseMatrix.from_coo(row, col, values, A.shape).packed() @ x

    x = torch.randn(5, 4), S1
    compare(mesh, packed_product, (A.values, R), x)
    compare(mesh, lambda dense, x: tsa.SparseMatrix(dense) @ x, (A.to_dense(), S0), x)
    compare(mesh, lambda v, x: tsa.spmm(A.with_values(v).to_torch(), x), (A.values, R), x)


@on_ranks("2")
def test_an_op_takes_dtensors_in_inference_mode(mesh):
    a, b = triangle(), torch.randn(5, 4)
    with torch.inference_mode():
        x = ops.trmm(a, spread(b, mesh, S1), upper=True)
        torch.testing.assert_close(x.full_tensor(), a.triu() @ b)


@on_ranks("3")
def test_torch_func_reaches_the_private_ops(mesh):
    A = pattern(5, 5).coalesce()

    def loss(a, values, x):
        return (A.with_values(values) @ tsa.triangular_solve(a, x, upper=True)).square().sum()

    gradient, operands = torch.func.grad(loss, (0, 1, 2)), (triangle(), A.values, torch.randn(5, 4))
    actual = gradient(*map(spread, operands, [mesh] * 3, [R, R, S1]))
    torch.testing.assert_close([t.full_tensor() for t in actual], list(gradient(*operands)))
