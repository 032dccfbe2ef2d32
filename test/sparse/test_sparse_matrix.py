import copy
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from sparse_reference import ragged
from support import assert_close, leaves, on, uniform, wide

import torch_sparse_ascend as tsa

DENSE = torch.tensor([[0.0, 2, 0, 1], [0, 0, 0, 0], [-3, 4, 0, 0]])
# The same matrix, out of order and with one entry in two parts.
ROW, COL = torch.tensor([2, 0, 2, 0, 2]), torch.tensor([1, 3, 0, 1, 1])
VALUES = torch.tensor([1.0, 1, -3, 2, 3])
LAYOUTS = [torch.strided, torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


@pytest.fixture
def A(device):
    return tsa.SparseMatrix.from_coo(*on(device, ROW, COL, VALUES), (3, 4))


def in_layout(dense, layout):
    return dense.clone() if layout == torch.strided else dense.to_sparse(layout=layout)


def assert_is_the_matrix(A):
    assert A.shape == (3, 4)
    assert torch.equal(A.to_dense().cpu().float(), DENSE)
    identity = torch.eye(4).to(A.device, A.dtype)
    assert torch.equal(A @ identity, A.to_dense())
    assert torch.equal(A.T @ identity[2, :3], A.to_dense()[2])


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_from_scipy(kind, device):
    for source in (sparse.csr_array(DENSE.numpy()), sparse.csr_matrix(DENSE.numpy())):
        assert_is_the_matrix(tsa.SparseMatrix(source.asformat(kind)).to(device))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_from_and_to_torch_with_gradients(layout, A):
    source, weights = in_layout(DENSE, layout).requires_grad_(), uniform(3, 4)
    assert_is_the_matrix(tsa.SparseMatrix(source))
    (tsa.SparseMatrix(source).to_dense() * weights).sum().backward()
    assert source.grad.layout == (torch.sparse_coo if layout == torch.sparse_csc else layout)
    assert torch.equal(source.grad.to_dense(), weights * (DENSE != 0))

    (values,) = leaves([VALUES])
    out = A.with_values(values).to_torch(layout)
    assert out.layout == layout
    assert torch.equal(out.detach().to_dense(), DENSE)
    (out.to_dense() * weights).sum().backward()
    assert torch.equal(values.grad, weights[ROW, COL])


@pytest.mark.only("cpu")
def test_an_uncoalesced_source_keeps_its_order_and_gradient():
    (values,) = leaves([VALUES])
    source = torch.sparse_coo_tensor(torch.stack([ROW, COL]), values, (3, 4), check_invariants=True)
    A, x = tsa.SparseMatrix(source), uniform(4)
    assert torch.equal(A.values, VALUES)
    (A @ x).sum().backward()
    assert_close(values.grad, x[COL])


@pytest.mark.only("cpu")
def test_functions_take_a_torch_csr_tensor():
    source, x = DENSE.to_sparse_csr().requires_grad_(), uniform(3, 2)
    assert_close(tsa.spmm(source, x, transpose=True), DENSE.T @ x)
    assert_close(tsa.sddmm(source, x, torch.ones(2, 4)), x.sum(1)[[0, 0, 2, 2]])
    tsa.spmv(source, torch.ones(4), alpha=2).sum().backward()
    assert torch.equal(source.grad.to_dense(), 2.0 * (DENSE != 0))


def test_index_base_one(device):
    assert_is_the_matrix(
        tsa.SparseMatrix.from_coo(*on(device, ROW + 1, COL + 1, VALUES), (3, 4), index_base=1)
    )
    arrays = torch.tensor([1, 3, 3, 5]), torch.tensor([2, 4, 1, 2]), DENSE[DENSE != 0]
    assert_is_the_matrix(tsa.SparseMatrix.from_csr(*on(device, *arrays), (3, 4), index_base=1))


def test_one_entry_order_throughout(A, device):
    a, b = uniform(3, 2), uniform(2, 4)
    for same in (A, A.packed(), A.T.T, A.to(torch.float16), copy.deepcopy(A)):
        assert same.nnz == 5
        assert torch.equal(same.indices().cpu(), torch.stack([ROW, COL]))
        assert torch.equal(same.T.indices().cpu(), torch.stack([COL, ROW]))
        assert same.values.tolist() == same.H.values.tolist() == VALUES.tolist()
    assert_close(tsa.sddmm(A, *on(device, a, b)), (a @ b)[ROW, COL])
    assert_close(tsa.sddmm(A.T, *on(device, b.T, a.T)), (a @ b)[ROW, COL])


def test_coalesce(A):
    assert A.coalesce().indices().tolist() == [[0, 0, 2, 2], [1, 3, 0, 1]]
    assert A.coalesce().values.tolist() == [2, 1, -3, 4]


def test_values_are_live_and_a_packed_matrix_is_a_snapshot(device):
    row, col, values = on(device, ROW, COL, VALUES)
    A, ones = tsa.SparseMatrix.from_coo(row, col, values, (3, 4)), torch.ones(4, device=device)
    transposed, packed = A.T, A.packed()
    assert A.values is values

    values *= 2
    packed.values.zero_()
    col.fill_(99)

    assert (A @ ones).tolist() == (ones @ transposed).tolist() == [6, 0, 2]
    assert_is_the_matrix(packed)
    assert (packed.with_values(values) @ ones).tolist() == [6, 0, 2]


@pytest.mark.only("cpu")
def test_the_values_of_a_torch_source_are_live_or_the_matrix_raises():
    in_csr, in_coo = DENSE.to_sparse_csr(), DENSE.to_sparse()
    live, replaced = tsa.SparseMatrix(in_csr), tsa.SparseMatrix(in_coo).T
    in_csr.values().mul_(2)
    in_coo.add_(in_coo.t().t())
    assert (live @ torch.ones(4)).tolist() == [6, 0, 2]
    with pytest.raises(RuntimeError, match="has changed in place"):
        replaced @ torch.ones(3)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("view", ["T", "H"])
def test_a_transpose_notices_replaced_arrays_too(view):
    source = torch.tensor([[1j, 0], [2, 3]]).to_sparse()
    transposed = getattr(tsa.SparseMatrix(source), view)
    source.add_(source.t())
    with pytest.raises(RuntimeError, match="has changed in place"):
        transposed @ torch.ones(2, dtype=source.dtype)


@pytest.mark.parametrize("rows, longest", [(3, 4), (3000, 30)])
def test_to_dense_with_empty_rows_and_repeats(rows, longest, device):
    pattern = ragged(rows, 70, longest)
    values = pattern.values(2)
    A, expected = (
        tsa.SparseMatrix.from_csr(*pattern.on(device), values.to(device), pattern.size),
        pattern.dense(values),
    )
    assert torch.equal(A.indices().cpu(), torch.stack([pattern.row, pattern.col]))
    for matrix in (A, A.coalesce()):
        assert_close(matrix.to_dense(), expected)
        assert_close(matrix.T.to_dense(), expected.mT)


def test_a_dense_copy_can_be_written_under_autograd(device):
    values = torch.tensor([1.0, 2], device=device, requires_grad=True)
    A = tsa.SparseMatrix(torch.eye(2, device=device)).with_values(values)
    A.to_dense().mul_(3).sum().backward()
    assert values.grad.tolist() == [3, 3]


@pytest.mark.only("cpu")
def test_scipy_may_sort_its_arrays_afterwards():
    source = sparse.csr_array(([1.0, 2], [1, 0], [0, 2]), shape=(1, 2))
    A = tsa.SparseMatrix(source)
    source.sort_indices()
    assert (A @ torch.tensor([1.0, 10]).double()).tolist() == [12]


def test_mapping_the_values_of_a_packed_matrix(A, device):
    def double(leaf):
        return leaf.half() * 2 if leaf is not None and leaf.is_floating_point() else leaf

    mapped = torch.utils._pytree.tree_map(double, A.packed())
    assert (mapped @ torch.ones(4).half().to(device)).tolist() == [6, 0, 2]
    assert A.packed().to("meta").shape == (3, 4)


def test_copying_a_matrix_with_learnable_values(A):
    values = torch.nn.Parameter(A.values.clone())
    copied_values, copied = copy.deepcopy((values, A.with_values(values)))
    assert copied.values is copied_values is not values
    assert_is_the_matrix(copy.deepcopy(A.with_values(values).packed()))


def test_numpy_scalars(A, device, backend):
    x = torch.ones(4, device=device)
    assert tsa.spmv(A, x, x[:3] * torch.nan, alpha=np.float32(2), beta=np.int64(0)).tolist() == [
        6,
        0,
        2,
    ]
    compiled = torch.compile(tsa.spmv, backend=backend, fullgraph=True)
    assert compiled(A, x, alpha=np.float64(2)).tolist() == [6, 0, 2]
    with pytest.raises(TypeError, match="alpha is complex"):
        tsa.spmv(A, x, alpha=np.complex64(1j))


@pytest.mark.only("cpu")
def test_conjugate_transpose(A):
    A = A.with_values(uniform(5, dtype=torch.complex64))
    x = uniform(3, dtype=torch.complex64)
    for matrix in (A, A.packed()):
        assert_close(matrix.H @ x, wide(A.to_dense()).mH @ wide(x))
        assert_close(matrix.T @ x, wide(A.to_dense()).T @ wide(x))


@pytest.mark.parametrize("batch", [(), (2,), (5, 1)])
@pytest.mark.parametrize("shape", [(), (6,), (2, 6)])
def test_matmul_follows_torch(shape, batch, A, device):
    A = A.with_values(uniform(*batch, 5).to(device))
    right = uniform(*shape[:-1], 4, *shape[-1:])
    left, dense = uniform(*shape, 3), wide(A.to_dense())
    assert_close(A @ right.to(device), dense @ wide(right))
    assert_close(left.to(device) @ A, wide(left) @ dense)


@pytest.mark.parametrize("packed", [False, True])
def test_moving_and_saving(packed, A, device):
    A = (A.packed() if packed else A).T
    file = io.BytesIO()
    torch.save({"matrix": A}, file)
    for location in (None, "cpu"):
        file.seek(0)
        loaded = torch.load(file, map_location=location)["matrix"]
        assert loaded.device.type == (location or device)
        assert torch.equal(loaded.indices().cpu(), A.indices().cpu())
        assert ("packed" in repr(loaded)) == packed
        assert_is_the_matrix(loaded.T)
    assert_is_the_matrix(A.T.to("cpu").to(device, torch.bfloat16))


@pytest.mark.only("cpu")
def test_a_file_of_format_1_still_opens():
    A = torch.load(Path(__file__).with_name("format_1.pt"))
    assert_is_the_matrix(A)
    assert torch.equal(A.values, VALUES)


def test_a_matrix_built_in_inference_mode_can_train(device):
    arrays = on(device, ROW, COL, VALUES)
    with torch.inference_mode():
        A = tsa.SparseMatrix.from_coo(*arrays, (3, 4))
        snapshots = A.packed(), tsa.SparseMatrix(DENSE.to(device))
    for snapshot in snapshots:
        x = torch.ones(4, device=device, requires_grad=True)
        assert torch.autograd.grad((snapshot @ x).sum(), x)[0].tolist() == DENSE.sum(0).tolist()
    (values,) = leaves([arrays[2]])
    (A.with_values(values) @ torch.arange(4.0, device=device)).sum().backward()
    assert values.grad.tolist() == COL.tolist()


def test_a_matrix_built_inside_a_transform(device):
    row, col, values = on(device, ROW, COL, VALUES)

    def total(values):
        A = tsa.SparseMatrix.from_coo(row, col, values, (3, 4))
        return (A.packed() @ torch.arange(4.0, device=device)).sum()

    assert torch.func.grad(total)(values).tolist() == COL.tolist()
    assert torch.func.jacfwd(total)(values).tolist() == COL.tolist()
