import copy
import pickle
import runpy

import pytest
import scipy.sparse
import torch
from ranks import collectives, compare, local_calls, names, on_ranks, spread, whole_of
from support import ROOT, message_of, saved
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from torch_sparse_ascend import RowShardedMatrix, factor_banded
from torch_sparse_ascend._distributed import row_sharded_matrix
from torch_sparse_ascend._distributed.halo import find_needed, shard_range

R, S0, S1 = Replicate(), Shard(0), Shard(1)
EXCHANGE = "all_to_all_single"
formulas = runpy.run_path(ROOT / "benchmarks/distributed_traffic.py")


def random_entries(size, dtype=None, count=30):
    """Out of order, and with repeats."""
    count = count if min(size) else 0
    row, col = (torch.randint(max(n, 1), (count,)) for n in size)
    return row, col, torch.randn(count, dtype=dtype)


def dense(row, col, values, size):
    return values.new_zeros(size).index_put((row, col), values, accumulate=True)


def own_part(row, col, values, size, mesh, **options):
    """The sharded matrix, and which of the entries this rank holds."""
    rows = RowShardedMatrix.local_rows(size[0], mesh, **options)
    own = (row >= rows.start) & (row < rows.stop)
    part = row[own], col[own], values.detach()[own].requires_grad_(values.requires_grad)
    return RowShardedMatrix.from_coo(*part, size, mesh, **options), own


def check_products(mesh, size, shape, placed, dtype=None, **options):
    """`shape` has None for the axis that the matrix multiplies."""
    row, col, values = random_entries(size, dtype)
    A, own = own_part(row, col, values.requires_grad_(), size, mesh, **options)
    for ours, transpose in (A, False), (A.T, True):
        whole = dense(row, col, values, size)
        whole = whole.T if transpose else whole
        x = torch.randn([whole.shape[1] if n is None else n for n in shape], dtype=dtype)
        given = spread(x, mesh, placed).requires_grad_()
        expected, actual = whole @ x.requires_grad_(), ours @ given
        assert ours.shape == whole.shape
        assert actual.placements[options.get("mesh_dim", 0)] == Shard(shape.index(None))
        torch.testing.assert_close(whole_of(actual), expected)

        weight = torch.randn_like(expected)
        grad_values, grad_x = torch.autograd.grad(expected, (values, x), weight)
        grads = torch.autograd.grad(whole_of(actual), (A.values, given), weight)
        torch.testing.assert_close((grads[0], whole_of(grads[1])), (grad_values[own], grad_x))


@on_ranks("2", "3")
def test_products_and_gradients_match_one_process(mesh):
    # Even, uneven and empty shards, of the rows and of x.
    for size in (6, 6), (7, 11), (2, 9), (8, 1), (4, 4), (0, 3), (3, 0):
        for shape, placed in ([None], S0), ([None, 3], S0), ([2, None, 3], S1):
            check_products(mesh, size, shape, placed)
    check_products(mesh, (7, 5), [None, 2], S0, torch.complex128)
    check_products(mesh, (2, 2), [None], S0, torch.complex128)
    for placed in R, S1, Partial():
        check_products(mesh, (7, 5), [None, 4], placed)


@on_ranks("2", "3")
def test_the_transposed_product_as_accelerators_do_it(mesh):
    with pytest.MonkeyPatch.context() as patch, local_calls() as calls:
        patch.setattr(row_sharded_matrix, "_DEVICES_THAT_ADD_IN_ORDER", ())
        for size in (7, 11), (8, 1), (0, 3):
            for shape, placed in ([None], S0), ([2, None, 3], S1):
                check_products(mesh, size, shape, placed)
    assert not any(op._opname == "index_add" for op, _ in calls)


@on_ranks("3")
def test_saving_and_whole_numbers(mesh):
    row, col, _ = random_entries((7, 5))
    values, x = torch.randint(9, row.shape), torch.randn(7)
    A, _ = own_part(row, col, values, (7, 5), mesh)
    A = A.packed().T
    files = saved(A), saved(A, _use_new_zipfile_serialization=False)
    for loaded in *map(torch.load, files), pickle.loads(pickle.dumps(A)), copy.copy(A):
        assert torch.equal(loaded.indices(), A.indices())
        product = (loaded @ spread(x, mesh, S0)).full_tensor()
        torch.testing.assert_close(product, x @ dense(row, col, values.double(), (7, 5)))

    d, b = (spread(torch.rand(6, 4) + 4, mesh, S1) for _ in range(2))
    factor = factor_banded([1, d, 2], dim=0, periodic=True)
    for loaded in torch.load(saved(factor)), copy.deepcopy(factor):
        assert torch.equal(loaded.solve(b).full_tensor(), factor.solve(b).full_tensor())


@on_ranks("2x2")
def test_another_mesh_dimension_splits_the_columns_of_x(mesh):
    for placed, mesh_dim in ((S0, S1), 0), ((S1, S0), 1), ((S0, R), 0), ((S0, S0), 1):
        check_products(mesh, (7, 5), [None, 3], placed, mesh_dim=mesh_dim)


@on_ranks("3")
def test_second_derivatives_and_new_values(mesh):
    row, col, values = random_entries((7, 5))
    A, own = own_part(row, col, values, (7, 5), mesh)
    whole, B = dense(row, col, values.cos(), (7, 5)), A.with_values(values.cos()[own])

    def normal(x):
        return B.T @ (B @ x) if isinstance(x, DTensor) else whole.T @ whole @ x

    _, *calls = compare(mesh, normal, (torch.randn(5, 2), S0), order=2)
    assert calls == [[EXCHANGE] * 2] * 2
    assert torch.equal(A.T.indices(), torch.stack([col, row])[:, own])
    assert torch.equal(A.values, values[own])


@on_ranks("3")
def test_every_source_gives_the_same_matrix(mesh):
    size = 4, 7
    whole, x = dense(*random_entries(size, count=15), size), torch.randn(7)
    rows = RowShardedMatrix.local_rows(4, mesh)
    block = whole[rows.start : rows.stop]
    csr = block.to_sparse_csr()
    sources = block, csr, block.to_sparse_coo(), scipy.sparse.csc_array(block.numpy())
    matrices = [RowShardedMatrix.from_block(source, size, mesh) for source in sources]
    arrays = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
    with torch.inference_mode():
        A = RowShardedMatrix.from_csr(*arrays, size, mesh)
    for matrix in *matrices, A, A.packed(), copy.deepcopy(A), A.T.T:
        assert torch.equal(matrix.values, csr.values())
        product = matrix @ spread(x, mesh, S0).requires_grad_()
        torch.testing.assert_close(product.full_tensor(), whole @ x)


@on_ranks("3")
def test_half_types_round_once(mesh):
    # The ranks' sums for the one column are 257, 1 and -256, of which bfloat16 lacks the first.
    row, values = torch.tensor([0, 0, 1, 2]), torch.tensor([256.0, 1, 1, -256]).float()
    for dtype in torch.bfloat16, torch.float32:
        A, _ = own_part(row, torch.zeros_like(row), values.to(dtype), (3, 1), mesh)
        with torch.autocast("cpu", enabled=dtype == torch.float32):
            total = (A.T @ spread(torch.ones(3, dtype=dtype), mesh, S0)).full_tensor()
        assert (total.dtype, total.item()) == (torch.bfloat16, 2)


def stencil_entries(side, boxes):
    """Seven points on a cube whose cells are numbered box by box."""
    split = [n for cuts in boxes for n in (cuts, side // cuts)]
    number = torch.arange(side**3).reshape(split[::2] + split[1::2])
    number = number.permute(0, 3, 1, 4, 2, 5).reshape(side, side, side)
    low, high = (
        torch.cat([number.narrow(axis, start, side - 1).flatten() for axis in range(3)])
        for start in (0, 1)
    )
    return torch.cat([number.flatten(), low, high]), torch.cat([number.flatten(), high, low])


@on_ranks("2", "3")
def test_only_the_needed_entries_travel(mesh):
    ranks, n = mesh.size(), 6**3
    row, col = stencil_entries(6, [ranks, 1, 1])
    with collectives() as building:
        A, _ = own_part(row, col, torch.ones(len(row)), (n, n), mesh)
    is_inner = 0 < mesh.get_local_rank() < ranks - 1
    face = formulas["stencil"](6, [ranks if is_inner else 2, 1, 1])
    assert A.traffic == (face, face)
    assert building == [("all_reduce", 3), (EXCHANGE, ranks), (EXCHANGE, face)]

    for matrix in A, A.T:
        x = spread(torch.ones(n, 5), mesh, S0).requires_grad_()
        with collectives() as calls:
            (matrix @ x).to_local().sum().backward()
        assert calls == [(EXCHANGE, 5 * face)] * 2


@on_ranks("3")
def test_nothing_has_the_global_size(mesh):
    size = 3 * 10**5, 3 * 10**5
    first = RowShardedMatrix.local_rows(size[0], mesh).start
    entries = torch.tensor([first]), torch.tensor([size[1] - 1 - first]), torch.ones(1)
    with local_calls() as calls:
        A = RowShardedMatrix.from_coo(*entries, size, mesh)
        x = DTensor.from_local(torch.ones(size[1] // 3), mesh, [S0])
        A.T @ (A @ x)
    lengths = [t.numel() for _, args in calls for t in args if type(t) is torch.Tensor]
    assert size[0] // 3 <= max(lengths) <= size[0] // 3 + 2


@pytest.mark.only("cpu")
@pytest.mark.parametrize("ranks", [2**power for power in range(3, 11)])
def test_calculated_traffic_is_that_of_the_halo(ranks):
    def received(row, col, n):
        blocks = col[row.argsort()].split((row // (n // ranks)).bincount().tolist())
        return [len(find_needed(block, n, rank, ranks)[0]) for rank, block in enumerate(blocks)]

    side, boxes = 32, formulas["boxes_for"](ranks)
    for cuts in [boxes] if ranks > side else [boxes, [ranks, 1, 1]]:
        busiest = max(received(*stencil_entries(side, cuts), side**3))
        assert busiest == formulas["stencil"](side, cuts)

    n = side**3
    counts = received(torch.arange(n).repeat(8), torch.randint(n, (8 * n,)), n)
    assert sum(counts) / ranks == pytest.approx(formulas["random_columns"](n, 8, ranks), rel=0.01)


@pytest.mark.only("cpu")
def test_documented_traffic_is_the_calculated_one():
    assert formulas["table"]() in (ROOT / "docs/using/distributed.md").read_text()


@on_ranks("3")
def test_rows_are_cut_as_dtensor_cuts_them(mesh):
    for n in range(9):
        shard = spread(torch.arange(n), mesh, S0).to_local()
        assert shard.tolist() == list(shard_range(n, mesh.get_local_rank(), 3))


@on_ranks("3", "2x2")
def test_one_ranks_bad_input_raises_on_all(mesh):
    last = mesh.size() - 1
    rows = RowShardedMatrix.local_rows(6, mesh)
    good = {
        "row": torch.tensor([rows.start]),
        "col": torch.tensor([5]),
        "values": torch.ones(1),
        "size": (6, 6),
    }

    def message(exception, build, **change):
        given = good | change if mesh.get_rank() == last else good
        return message_of(exception, build, **given, mesh=mesh)

    for exception, change, text in [
        (ValueError, {"size": (6, 7)}, f"but (6, 7) on rank {last}; they must agree"),
        (ValueError, {"size": (60, 6)}, f"but (60, 6) on rank {last}; they must agree"),
        (ValueError, {"size": (6,)}, f"on rank {last}, size is [6]"),
        (ValueError, {"col": torch.tensor([6])}, f"on rank {last}, col[0] is 6; it must be in [0"),
        (ValueError, {"row": torch.tensor([0])}, f"on rank {last}, row[0] is 0"),
        (ValueError, {"values": torch.ones(2)}, f"on rank {last}, values has shape [2]"),
        (ValueError, {"values": torch.ones(1).float()}, f"but torch.float32 on rank {last}"),
        (ValueError, {"values": torch.ones(1, requires_grad=True)}, "requires_grad is False"),
        (ValueError, {"mesh_dim": "rows"}, f"on rank {last}, mesh_dim is 'rows'"),
        (TypeError, {"col": [5]}, f"on rank {last}, col is a list"),
    ]:
        assert text in message(exception, RowShardedMatrix.from_coo, **change)

    A = RowShardedMatrix.from_coo(**good, mesh=mesh)
    good = {"values": torch.ones(1)}
    for values in torch.ones(2), torch.ones(1).float():
        text = message(ValueError, lambda values, mesh: A.with_values(values), values=values)
        assert f"on rank {last}" in text

    good = {"block": torch.ones(len(rows), 6), "size": (6, 6)}
    assert "shape [6, 6]" in message(ValueError, A.from_block, block=torch.ones(6, 6))
    crow = torch.arange(len(rows) + 1)
    good = {"crow": crow, "col": crow[1:], "values": torch.ones(len(rows)), "size": (6, 6)}
    assert "must rise from 0" in message(ValueError, A.from_csr, crow=crow + 1)
    assert "entries; for rows" in message(ValueError, A.from_csr, crow=crow[1:])


@on_ranks("3")
def test_a_bad_operand_raises_before_any_exchange(mesh):
    A, _ = own_part(*random_entries((7, 5)), (7, 5), mesh)
    x = spread(torch.ones(5), mesh, S0)
    with collectives() as calls:
        assert "must be a DTensor" in message_of(TypeError, A.__matmul__, torch.ones(5))
        assert "dtype" in message_of(TypeError, A.__matmul__, x.float())
        assert "must be [7] or [*, 7, n]" in message_of(ValueError, A.T.__matmul__, x)
        # Without a shape, each rank guesses another size from its uneven shard.
        message_of(ValueError, A.__matmul__, DTensor.from_local(x.to_local(), mesh, [S0]))
        message_of(NotImplementedError, torch.func.grad(lambda x: (A @ x).sum()), x)
    assert names(calls) == []
