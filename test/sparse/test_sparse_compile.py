import pytest
import torch
from expecttest import assert_expected_inline
from sparse_reference import ragged
from support import assert_close, leaves, on, opcheck, ops, uniform, wide
from torch._dynamo.testing import CompileCounterWithBackend

import torch_sparse_ascend as tsa


def matrix(device, rows=7, columns=7):
    pattern = ragged(rows, columns)
    values = pattern.values()
    A = tsa.SparseMatrix.from_csr(*pattern.on(device), values.to(device), pattern.size)
    return A, pattern.dense(values)


def test_schemas():
    assert_expected_inline(
        str(ops.spmv.default._schema),
        """sparse_ascend::spmv(Tensor crow, Tensor col, Tensor values, SymInt[2] size, Tensor x, Tensor? y=None, *, Scalar alpha=1, Scalar beta=1, bool transpose=False, ScalarType? out_dtype=None) -> Tensor""",
    )
    assert str(ops.spmm.default._schema) == str(ops.spmv.default._schema).replace("spmv", "spmm")
    assert_expected_inline(
        str(ops.sddmm.default._schema),
        """sparse_ascend::sddmm(Tensor crow, Tensor col, Tensor a, Tensor b) -> Tensor""",
    )


@pytest.mark.parametrize("op", ["spmv", "spmm", "sddmm", "_planned_spmm"])
def test_has_its_own_kernels(op, device):
    for key in ("Meta", "Autograd", torch._C._dispatch_key_for_device(device)):
        assert torch._C._dispatch_has_kernel_for_dispatch_key(f"sparse_ascend::{op}", key)


def test_opcheck(device):
    pattern = ragged(5, 4)
    arrays = pattern.on(device)
    values, x, y = leaves(on(device, pattern.values(), uniform(2, 4, 3), uniform(3, 5).T))
    opcheck(ops.spmm.default, (*arrays, values, (5, 4), x, y), {"alpha": 2.0, "beta": 0.5})
    opcheck(ops.spmv.default, (*arrays, values, (5, 4), *leaves([y.T])), {"transpose": True})
    opcheck(ops.sddmm.default, (*arrays, y, *leaves([x.mT])))
    A = tsa.SparseMatrix.from_csr(*arrays, values, (5, 4)).packed()
    opcheck(ops._planned_spmm.default, (values, x, *A._rows, *A._columns))


@pytest.mark.parametrize("packed", [False, True])
def test_products_compile_in_the_right_order(packed, device, backend):
    A, dense = matrix(device)
    A, x = A.packed() if packed else A, uniform(7, 7)

    def products(A, x):
        return torch.stack([A @ x, x @ A, A.T @ x, x @ A.H, (A @ x[0]).expand(7, 7)])

    compiled = torch.compile(products, backend=backend, fullgraph=True)
    assert_close(compiled(A, x.to(device)), products(dense, wide(x)))


def test_training_step_compiles_once_for_all_sizes_and_scalars(device, backend):
    def loss(A, values, x, alpha):
        B = A.with_values(values * tsa.sddmm(A, x, x.T))
        return tsa.spmm(B, B @ x, x, alpha=alpha, beta=alpha / 2, transpose=True).square().sum()

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(loss, backend=counter, fullgraph=True, dynamic=True)
    for size, width, alpha in [(9, 4, 0.5), (30, 5, 0.7), (17, 8, -1.3)]:
        A, _ = matrix(device, size, size)
        inputs = leaves([A.values, uniform(size, width).to(device)])
        expected = torch.autograd.grad(loss(A, *inputs, alpha), inputs)
        for got, wanted in zip(
            torch.autograd.grad(compiled(A, *inputs, alpha), inputs), expected, strict=True
        ):
            assert_close(got, wanted)
    assert counter.frame_count == 1


def test_the_op_compiles_once_for_all_sizes(device, backend):
    def product(crow, col, values, x):
        return ops.spmv(crow, col, values, (len(crow) - 1, x.shape[-1]), x).square().sum()

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(product, backend=counter, fullgraph=True, dynamic=True)
    for rows, columns, batch in [(9, 4, 3), (30, 5, 7)]:
        pattern = ragged(rows, columns)
        inputs = leaves(on(device, pattern.values(), uniform(batch, columns)))
        actual, expected = (
            torch.autograd.grad(f(*pattern.on(device), *inputs), inputs)
            for f in (compiled, product)
        )
        assert_close(actual[0], expected[0])
        assert_close(actual[1], expected[1])
    assert counter.frame_count == 1


@pytest.mark.only("cpu")
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
def test_a_matrix_from_a_torch_tensor_compiles_and_trains(layout, backend):
    source = (uniform(5, 4) * (uniform(5, 4) > 0)).to_sparse(layout=layout).requires_grad_()
    A, x = tsa.SparseMatrix(source), uniform(4)
    torch.compile(lambda: (A @ x).sum(), backend=backend, fullgraph=True)().backward()
    assert_close(source.grad.to_dense(), x * (source.detach().to_dense() != 0))


@pytest.mark.parametrize("strict", [False, True])
def test_export_takes_a_matrix(strict, device):
    class Layer(torch.nn.Module):
        def forward(self, A, x):
            return A.T @ x

    (A, _), x = matrix(device), uniform(7, 3).to(device)
    program = torch.export.export(Layer(), (A.packed(), x), strict=strict).run_decompositions()

    calls = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert calls == [ops._planned_spmm.default]
    other = A.with_values(A.values * 2)
    assert torch.equal(program.module()(other, x), other.T @ x)


@pytest.mark.parametrize("region", [torch.float16, torch.bfloat16])
def test_autocast_follows_the_region(region, device, backend):
    (A, _), x = matrix(device), uniform(7, 3).to(device)
    arrays, packed = (*A._rows[:2], A.values, A.shape), A.packed()

    def products(A, packed, values, x):
        return [
            *(A @ x, packed @ x, packed @ x[:, 0], tsa.sddmm(A, x, x.T)),
            tsa.spmm(A, x, x, alpha=2.0),
            ops.spmm(*arrays[:2], values, A.shape, x, x),
        ]

    def in_region(x):
        with torch.autocast(device, region):
            return products(A, packed, A.values, x)

    expected = products(A.to(region), A.to(region), A.values.to(region), x.to(region))
    for f in (in_region, torch.compile(in_region, backend=backend, fullgraph=True)):
        for got, wanted in zip(f(x), expected, strict=True):
            assert got.dtype == region
            assert_close(got, wanted, ulps=1)
    with torch.autocast(device, region):
        assert ops.spmm(*arrays, x, x, out_dtype=torch.float32).dtype == torch.float32
        assert (A.to(torch.int32) @ x.int()).dtype == torch.int32
