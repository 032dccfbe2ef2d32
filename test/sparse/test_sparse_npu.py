"""Each path of the vector kernels, and what the host model counts. Counts are not timings."""

import numpy as np
import pytest
import scipy.sparse
import stand_in
import torch
from sparse_reference import real_matrix
from support import ops

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("a2")


def with_row_lengths(lengths, columns):
    """Unsorted, with repeated columns."""
    rng = np.random.default_rng(0)
    crow = np.concatenate([[0], np.cumsum(lengths)])
    col = rng.integers(columns, size=crow[-1])
    return scipy.sparse.csr_array((np.ones(len(col)), col, crow), (len(lengths), columns))


def ragged(columns):
    """Short rows, and both a row and a stretch of empty ones that span several tiles."""
    short = np.random.default_rng(1).integers(12, size=300)
    return with_row_lengths([0, *short, 9000, *[0] * 2500, *short, 70, 0], columns)


def stencil(side, axes):
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = line
    for _ in range(axes - 1):
        matrix = scipy.sparse.kronsum(matrix, line, format="csr")
    return matrix


def power_law(nodes=100_000, hubs_first=False):
    degrees = np.random.default_rng(2).zipf(2.0, nodes).clip(max=nodes)
    return with_row_lengths(np.sort(degrees)[::-1] if hubs_first else degrees, nodes)


def whole_numbers(*shape):
    """Their sums are exact in any order, so results must be equal."""
    return torch.randint(-4, 5, shape).float()


def arrays_of(matrix):
    """Gives the matrix new values, and returns crow, col and those on the device."""
    values = whole_numbers(matrix.nnz)
    matrix.data = values.numpy()
    crow, col = (torch.from_numpy(indices).int() for indices in (matrix.indptr, matrix.indices))
    return crow.npu(), col.npu(), values.npu()


def product_and_launches(matrix, *width, packed=False):
    operator = tsa.SparseMatrix.from_csr(*arrays_of(matrix), matrix.shape)
    operator = operator.packed() if packed else operator
    x = whole_numbers(matrix.shape[1], *width)
    on_device = x.npu()
    with stand_in.record() as launches:
        y = operator @ on_device
    np.testing.assert_array_equal(y.cpu(), matrix @ x.numpy())
    return launches


def per_core(launches, *counts):
    work = np.zeros(max(len(launch.cores) for launch in launches))
    for launch in launches:
        for index, core in enumerate(launch.cores):
            work[index] += sum(getattr(core, count) for count in counts)
    return work


def traffic_ratio(launches, matrix):
    """To reading int32 CSR arrays and x, and writing y, once each."""
    rows, columns = matrix.shape
    least = 8 * matrix.nnz + 4 * (rows + 1) + 4 * columns + 4 * rows
    return per_core(launches, "gm_bytes_read", "gm_bytes_written").sum() / least


def instruction_length(launches):
    elements = per_core(launches, "vector_elements").sum()
    return elements / per_core(launches, "vector_instructions").sum()


def test_training_runs_our_kernels_through_the_task_queue():
    crow, col, values = arrays_of(matrix := ragged(50))
    operator = tsa.SparseMatrix.from_csr(crow, col, values.requires_grad_(), matrix.shape)
    x = torch.ones(50, device="npu", requires_grad=True)
    with stand_in.record() as forward:
        y = operator @ x
    with stand_in.record() as backward:
        y.sum().backward()

    product = ["split_tiles", "multiply_narrow<float>", "add_carries<float>"]
    assert [launch.kernel for launch in forward] == product
    assert sorted(launch.kernel for launch in backward) == sorted(
        [*product, "split_tiles", "entry_rows", "sample<false>"]
    )
    assert all(launch.queued for launch in forward + backward)


@pytest.mark.parametrize(
    "make",
    [lambda: stencil(700, 2), lambda: stencil(100, 3), lambda: real_matrix("bcsstk16")],
    ids=["5-point", "7-point", "bcsstk16"],
)
def test_a_packed_product_reads_little_more_than_the_matrix(make):
    launches = product_and_launches(matrix := make(), packed=True)
    assert traffic_ratio(launches, matrix) < 1.5
    assert per_core(launches, "scalar_gm_reads").sum() < matrix.nnz / 100


@pytest.mark.parametrize("hubs_first", [False, True])
def test_cores_share_a_power_law_graph_evenly(hubs_first):
    launches = product_and_launches(matrix := power_law(hubs_first=hubs_first), packed=True)
    for counts in (["vector_elements"], ["gm_bytes_read", "gm_bytes_written"]):
        work = per_core(launches, *counts)
        assert work.max() <= 1.2 * work.mean()
    assert per_core(launches, "scalar_gm_reads").sum() < matrix.nnz / 100


def test_the_window_skips_from_one_cluster_of_columns_to_the_next():
    matrix = with_row_lengths([8] * 20_000, 500)
    matrix.resize(20_000, 5_000_000)
    matrix.indices += matrix.indices // 100 * 1_000_000
    operands = *arrays_of(matrix), matrix.shape, (x := whole_numbers(5_000_000).npu())
    with stand_in.record() as launches:
        y = ops.spmv(*operands)
    np.testing.assert_array_equal(y.cpu(), matrix @ x.cpu().numpy())
    assert sum(launch.bytes_read(x) for launch in launches) < 2 * matrix.nnz


@pytest.mark.parametrize("width", [1, 4, 128])
def test_instructions_are_long(width):
    launches = product_and_launches(with_row_lengths([20] * 10_000, 10_000), width)
    assert instruction_length(launches) >= 256


# x fits on chip, takes a few windows, and takes so many that it is copied one element at a time.
PATHS = [(columns, width) for columns in (1, 900, 50_000, 3_000_000) for width in (1, 3)]
PATHS += [(900, 31), (900, 32), (900, 77), (40, 800), (60_000, 9)]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("columns", "width"), PATHS)
def test_each_path_of_the_product(columns, width, packed):
    product_and_launches(ragged(columns), width, packed=packed)


@pytest.mark.parametrize(("columns", "depth"), PATHS)
def test_each_path_of_sddmm(columns, depth):
    crow, col, _ = arrays_of(matrix := ragged(columns))
    a, b = whole_numbers(2, matrix.shape[0], depth), whole_numbers(2, columns, depth)
    row = torch.repeat_interleave(crow.cpu().diff())
    sampled = ops.sddmm(crow, col, a.npu(), b.npu().mT)
    assert torch.equal(sampled.cpu(), (a[:, row] * b[:, col.cpu()]).sum(-1))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("cores", [1, 5])
def test_batched_integers_wrap_on_any_number_of_cores(cores, width, transpose):
    crow, col, _ = arrays_of(matrix := ragged(20_000))
    values = torch.randint(-(2**31), 2**31, (2, matrix.nnz)).int()
    x = torch.randint(-(2**31), 2**31, (2, matrix.shape[not transpose], width)).int()
    with stand_in.configure(vector_cores=cores):
        y = ops.spmm(crow, col, values.npu(), matrix.shape, x.npu(), transpose=transpose).cpu()
    for group in range(2):
        matrix.data = values[group].long().numpy()
        expected = (matrix.T if transpose else matrix) @ x[group].long().numpy()
        assert torch.equal(y[group], torch.from_numpy(expected).int())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("width", [1, 40])
def test_half_values_are_widened_and_nan_stays_in_its_rows(dtype, width, packed):
    crow, col, values = arrays_of(matrix := ragged(20_000))
    operator = tsa.SparseMatrix.from_csr(crow, col, values.to(dtype), matrix.shape)
    x = whole_numbers(20_000, width)
    x[::50], x[1::50] = torch.nan, torch.inf
    operator = operator.packed() if packed else operator
    y = tsa.spmm(operator, x.to(dtype).npu(), out_dtype=torch.float32)
    np.testing.assert_array_equal(y.cpu(), matrix @ x.numpy())


def test_transposing_tells_apart_columns_that_float32_cannot():
    first = 2**24
    crow, col = torch.tensor([0, 2, 3]).npu(), torch.tensor([first + 1, first, first + 1]).npu()
    values, x = torch.tensor([1.0, 2, 4]).npu(), torch.tensor([1.0, 10]).npu()
    y = ops.spmv(crow, col, values, (2, first + 2), x, transpose=True).cpu()
    assert (y[first:].tolist(), y.count_nonzero()) == ([2, 41], 2)


@pytest.mark.parametrize("call", ["narrow", "wide", "empty", "transposed", "sddmm"])
@pytest.mark.parametrize("array", ["crow", "col"])
def test_a_fault_in_any_tile_stops_the_device(array, call):
    crow, col, values = arrays_of(matrix := ragged(3103))
    x = torch.ones(3103, {"wide": 40, "empty": 0}.get(call, 1), device="npu")
    a = torch.ones(matrix.shape[0], x.shape[1], device="npu")

    def run(crow, col):
        if call == "sddmm":
            ops.sddmm(crow, col, a, x.T)
        else:
            transpose = call == "transposed"
            ops.spmm(crow, col, values, matrix.shape, a if transpose else x, transpose=transpose)
        torch.npu.synchronize()

    for position in (0, 150, 302, 1500, -1):
        for error in (-20_000, 20_000, 2**31 - 20_000, -(2**31), 2**32):
            arrays = {"crow": crow.long(), "col": col.long()}
            arrays[array][position] += error
            with pytest.raises(RuntimeError, match="device-side assertion"):
                run(**arrays)
    run(crow, col)


def test_sizes_beyond_32_bits_are_refused():
    crow, col = torch.tensor([0, 0]).npu(), torch.zeros(0, dtype=torch.int64).npu()
    values, x = torch.zeros(0).npu(), torch.zeros(2**31, 0).npu()
    with pytest.raises(NotImplementedError, match="1 by 2147483648 with 0 entries; on an NPU"):
        ops.spmm(crow, col, values, (1, 2**31), x)
