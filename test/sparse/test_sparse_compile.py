import pytest
import torch
from sparse_reference import ragged
from support import assert_close, assert_compiled_once, leaves, on, opcheck, ops, uniform, wide
from torch._dynamo.testing import CompileCounterWithBackend

import torch_sparse_ascend as tsa
from torch_sparse_ascend._core.torch_private import EXPORT_TRACES_ARGUMENTS_AS_GIVEN


def matrix(device, rows=7, columns=7):
    pattern = ragged(rows, columns)
    values = pattern.values()
    A = tsa.SparseMatrix.from_csr(*pattern.on(device), values.to(device), pattern.size)
    return A, pattern.dense(values)


def test_schemas():
    assert str(ops.spmv.default._schema) == (
        """sparse_ascend::spmv(Tensor crow, Tensor col, Tensor values, SymInt[2] size, Tensor x, Tensor? y=None, *, Scalar alpha=1, Scalar beta=1, bool transpose=False, ScalarType? out_dtype=None) -> Tensor"""
    )
    assert str(ops.spmm.default._schema) == str(ops.spmv.default._schema).replace("spmv", "spmm")
    assert str(ops.sddmm.default._schema) == (
        """sparse_ascend::sddmm(Tensor crow, Tensor col, Tensor a, Tensor b) -> Tensor"""
    )


@pytest.mark.parametrize("op", ["spmv", "spmm", "sddmm", "_matrix_product"])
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
    opcheck(ops._matrix_product.default, (values, x, A._pattern.encoded()))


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
    assert_compiled_once(counter)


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
    example = A if strict and EXPORT_TRACES_ARGUMENTS_AS_GIVEN else A.packed()
    program = torch.export.export(Layer(), (example, x), strict=strict).run_decompositions()

    calls = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert calls == [ops._matrix_product.default]
    other = A.with_values(A.values * 2)
    assert_close(program.module()(other, x), other.T @ x)


def matrices_of_every_order(device):
    """All are 3 by 3 with 4 entries: sorted, by columns, shuffled, with a repeat, and transposed."""
    entries = (
        [[0, 0, 1, 2], [0, 2, 1, 0]],
        [[0, 2, 1, 0], [0, 0, 1, 2]],
        [[2, 0, 1, 0], [1, 2, 0, 0]],
    )
    for indices in (*entries, [[0, 0, 1, 2], [1, 1, 0, 2]]):
        arrays = on(device, *torch.tensor(indices), uniform(4))
        A = tsa.SparseMatrix.from_coo(*arrays, (3, 3))
        yield from (A, A.T)


class EveryUse(torch.nn.Module):
    def forward(self, A, x):
        return A @ x, x @ A, tsa.sddmm(A, x, x.T), A.indices(), tsa.spmv(A, x[0], x[1], alpha=2)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("example", [0, 1, 4])
def test_an_exported_graph_is_right_for_any_entry_order(example, strict, device):
    matrices, x = list(matrices_of_every_order(device)), uniform(3, 3).to(device)
    module = torch.export.export(EveryUse(), (matrices[example], x), strict=strict).module()
    for A in matrices:
        try:
            outputs = module(A, x)
        except ValueError:
            assert EXPORT_TRACES_ARGUMENTS_AS_GIVEN and A is not matrices[example]
            continue
        for got, wanted in zip(outputs, EveryUse()(A, x), strict=True):
            assert_close(got.float(), wanted)


def test_a_compiled_graph_is_right_for_any_entry_order(device):
    def uses(A, x):
        return (*EveryUse()(A, x), A.to_dense(), (2 * A) @ x)

    compiled, x = torch.compile(uses, backend="aot_eager"), uniform(3, 3).to(device)
    for A in matrices_of_every_order(device):
        for got, wanted in zip(compiled(A, x), uses(A, x), strict=True):
            assert_close(got.float(), wanted)


@pytest.mark.parametrize("index", [torch.int32, torch.int64], ids=str)
def test_a_matrix_built_in_compiled_code(index, device, backend):
    def product(row, col, values, x):
        return tsa.SparseMatrix.from_coo(row, col, values, (2, 2)).T @ x

    arrays = *torch.tensor([[1, 0], [0, 1]], dtype=index), *torch.tensor([[2.0, 3], [1, 10]])
    assert torch.compile(product, backend=backend)(*on(device, *arrays)).tolist() == [20, 3]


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
