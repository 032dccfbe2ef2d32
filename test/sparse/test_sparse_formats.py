"""Block layouts, and real matrices through every layout. test_sparse_matrix.py has the rest."""

import pytest
import torch
from scipy import sparse
from sparse_reference import MATRIX_NAMES, real_matrix
from support import leaves, message_of, uniform

import torch_sparse_ascend as tsa

DENSE = torch.tensor([[1.0, 0, 2, 0, 0, 3], [0, 4, 0, 0, 0, 0], [0, 0, 0, 5, 0, 0], [0] * 6])
IN_BLOCKS = torch.ones(4, 6, dtype=torch.bool)
IN_BLOCKS[2:, :3] = False
block_layouts = pytest.mark.parametrize("layout", [torch.sparse_bsr, torch.sparse_bsc], ids=str)


def assert_is_valid(tensor):
    """torch checks the invariants of the layout."""
    by_rows = tensor.layout in (torch.sparse_csr, torch.sparse_bsr)
    names = ("crow_indices", "col_indices") if by_rows else ("ccol_indices", "row_indices")
    arrays = [getattr(tensor, name)() for name in (*names, "values")]
    torch.sparse_compressed_tensor(
        *arrays, tensor.shape, layout=tensor.layout, check_invariants=True
    )


@block_layouts
def test_blocks_come_in_whole_and_row_major(layout):
    source = DENSE.to_sparse(layout=layout, blocksize=(2, 3))
    for A in map(tsa.SparseMatrix, (source, sparse.bsr_array(DENSE.numpy(), blocksize=(2, 3)))):
        assert torch.equal(A.indices(), IN_BLOCKS.nonzero().T)
        assert torch.equal(A.values, DENSE[IN_BLOCKS])


@block_layouts
def test_gradients_reach_a_block_source(layout):
    source, weights = DENSE.to_sparse(layout=layout, blocksize=(2, 3)), uniform(4, 6)
    (leaf, dense) = leaves([source, DENSE])
    for given in (leaf, dense.to_sparse(layout=layout, blocksize=(2, 3))):
        (tsa.SparseMatrix(given).to_dense() * weights).sum().backward()
    assert torch.equal(leaf.grad.to_dense(), weights * IN_BLOCKS)
    assert torch.equal(dense.grad, weights * IN_BLOCKS)


@block_layouts
@pytest.mark.parametrize("blocksize", [None, (2, 3), (4, 1)])
def test_blocks_go_out_with_gradients(blocksize, layout):
    A, weights = tsa.SparseMatrix(DENSE.T).T, uniform(4, 6)
    (values,) = leaves([A.values])
    out = A.with_values(values).to_torch(layout, blocksize=blocksize)
    assert_is_valid(out.detach())
    expected = DENSE.to_sparse(layout=layout, blocksize=blocksize or (1, 1))
    torch.testing.assert_close(out.detach(), expected, rtol=0, atol=0)
    for back in (out.to_dense(), tsa.SparseMatrix(out).to_dense()):
        (gradient,) = torch.autograd.grad((back * weights).sum(), values, retain_graph=True)
        assert torch.equal(gradient, weights[tuple(A.indices())])


@pytest.mark.parametrize(
    "layout", [pytest.param("coo", marks=pytest.mark.only("cpu")), "csr", "csc", "bsr", "bsc"]
)
def test_a_round_trip_stays_on_the_device(layout, device):
    """torch_npu lacks the kernel that differentiates the construction of a COO tensor."""
    A, weights = tsa.SparseMatrix(DENSE.to(device)), uniform(4, 6)
    values = A.values.detach().requires_grad_()
    out = A.with_values(values).to_torch(getattr(torch, f"sparse_{layout}"))
    back = tsa.SparseMatrix(out).to_dense()
    (back * weights.to(device)).sum().backward()
    assert out.device.type == back.device.type == device
    assert torch.equal(back.detach().cpu(), DENSE)
    assert torch.equal(values.grad.cpu(), weights[DENSE != 0])


@block_layouts
def test_no_blocks(layout):
    out = tsa.SparseMatrix(torch.zeros(4, 6)).to_torch(layout, blocksize=(2, 3))
    assert_is_valid(out)
    assert tsa.SparseMatrix(out).nnz == 0


@pytest.mark.parametrize("name", MATRIX_NAMES)
def test_real_matrices_survive_every_layout(name):
    matrix = real_matrix(name)
    A, blocks = (
        tsa.SparseMatrix(matrix),
        [next(b for b in (3, 2, 1) if n % b == 0) for n in matrix.shape],
    )
    outputs = [
        A.to_torch(layout) for layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    ]
    outputs += [
        A.to_torch(layout, blocksize=blocks) for layout in (torch.sparse_bsr, torch.sparse_bsc)
    ]
    for back in map(tsa.SparseMatrix, outputs):
        ours = sparse.csr_array((back.values.numpy(), back.indices().numpy()), back.shape)
        assert (ours != matrix).nnz == 0


def test_a_conversion_shares_nothing_with_its_matrix():
    A = tsa.SparseMatrix(DENSE)
    A.to_torch().values().zero_()
    A.to_torch().col_indices().zero_()
    A.coalesce().values.zero_()
    assert torch.equal(A.to_dense(), DENSE)


@block_layouts
def test_errors(layout):
    A = tsa.SparseMatrix(DENSE)
    assert "divide the shape, [4, 6]" in message_of(
        ValueError, A.to_torch, layout, blocksize=(3, 3)
    )
    assert "has no blocks" in message_of(ValueError, A.to_torch, torch.sparse_csr, blocksize=(2, 2))
    batched = DENSE.expand(2, 4, 6).to_sparse(layout=layout, blocksize=(2, 3))
    assert "is batched" in message_of(ValueError, tsa.SparseMatrix, batched)
    hybrid = DENSE[..., None].to_sparse(layout=layout, blocksize=(2, 3), dense_dim=1)
    assert "is hybrid" in message_of(ValueError, tsa.SparseMatrix, hybrid)


def test_scipy_arrays_may_run_backwards():
    data, indices = (torch.arange(3).numpy()[::-1] for _ in range(2))
    for source in (
        sparse.coo_array((data, (indices, indices))),
        sparse.csr_array((data, indices, [0, 1, 2, 3])),
        sparse.bsr_array((data[:, None, None], indices, [0, 1, 2, 3])),
    ):
        assert tsa.SparseMatrix(source).to_dense().tolist() == source.toarray().tolist()


def test_complex_gradients_with_the_values_of_a_csr_tensor():
    source = (DENSE * (1 + 2j)).to_sparse_csr()
    A = tsa.SparseMatrix(source).with_values(source.values())
    (x,) = leaves([uniform(6, 2, dtype=torch.complex64)])
    (expected,) = torch.autograd.grad((source.to_dense() @ x).real.sum(), x)
    for product in (tsa.spmm(source, x), A @ x, (A @ tsa.SparseMatrix(x)).values):
        torch.testing.assert_close(torch.autograd.grad(product.real.sum(), x)[0], expected)
