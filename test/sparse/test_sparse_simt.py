"""Each path of the SIMT kernels, and what the 950's model counts. Counts are not timings."""

import numpy as np
import pytest
import stand_in
import torch
from scipy import sparse
from sparse_reference import pattern_of, with_lengths
from support import lines_per_request, on, ops, simt_kernels

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("950", "cuda")

on_the_950 = pytest.mark.only("950")


def uneven(columns=900, index=torch.int32):
    """Every size of team, long rows among short ones, and rows and gaps that span tiles."""
    short = torch.randint(12, (300,)).tolist()
    teams = [length for length in (3, 20, 40, 80, 160, 400) for _ in range(8200 // length)]
    lengths = [0, *short, 9000, *[0] * 8500, 700, 0, 33, *short, *teams, 70, 0]
    return with_lengths(lengths, columns, index)


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order, so results must be equal."""
    return torch.randint(-4, 5, shape).to(dtype)


def product(pattern, values, x, transpose=False):
    matrix = sparse.csr_array((values.numpy(), pattern.col, pattern.crow), pattern.size)
    return (matrix.T if transpose else matrix) @ x.numpy()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("width", [1, 4, 5, 33])
def test_each_path_of_the_product_and_the_reach_of_nan(width, packed, dtype, device):
    pattern = uneven()
    values, x, g = (
        whole_numbers(*s) for s in [pattern.col.shape, (900, width), (pattern.size[0], width)]
    )
    x[7, 0] = torch.nan
    A = tsa.SparseMatrix.from_csr(*pattern.on(device), values.to(device, dtype), pattern.size)
    A = A.packed() if packed else A
    options = {"out_dtype": torch.promote_types(dtype, torch.float32)}
    for dense, transpose in [(x, False), (g, True)]:
        y = tsa.spmm(A, dense.to(device, dtype), transpose=transpose, **options)
        np.testing.assert_array_equal(y.cpu(), product(pattern, values, dense, transpose))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("width", [1, 6])
def test_batched_integers_wrap(width, transpose, device):
    pattern = uneven(index=torch.int64)
    values = torch.randint(-(2**31), 2**31, (2, len(pattern.col)))
    x = torch.randint(-(2**31), 2**31, (2, pattern.size[not transpose], width))
    operands = values.int().to(device), pattern.size, x.int().to(device)
    y = ops.spmm(*pattern.on(device), *operands, transpose=transpose).cpu()
    for group in range(2):
        expected = product(pattern, values[group], x[group], transpose)
        assert torch.equal(y[group], torch.from_numpy(expected).int())


@pytest.mark.parametrize("depth", [1, 7, 8, 37, 130])
def test_each_team_of_sddmm(depth, device):
    pattern = with_lengths([0, 3, 700, *[0] * 600, *torch.randint(9, (300,)).tolist()], 90)
    a, b = whole_numbers(2, pattern.size[0], depth), whole_numbers(2, 90, depth)
    sampled = ops.sddmm(*pattern.on(device), a.to(device), b.to(device).mT)
    assert torch.equal(sampled.cpu(), (a[:, pattern.row] * b[:, pattern.col]).sum(-1))


@pytest.mark.only("cuda")  # slow on the model, and the A2's run has the same sort
def test_transposing_tells_apart_columns_that_float32_cannot(device):
    first = 2**24
    arrays = [0, 2, 3], [first + 1, first, first + 1], [1.0, 2, 4], [1.0, 10]
    crow, col, values, x = on(device, *map(torch.tensor, arrays))
    y = ops.spmv(crow, col, values, (2, first + 2), x, transpose=True).cpu()
    assert (y[first:].tolist(), y.count_nonzero()) == ([2, 41], 2)


@on_the_950
@pytest.mark.parametrize("call", ["narrow", "wide", "empty", "transposed", "sddmm"])
@pytest.mark.parametrize("array", ["crow", "col"])
def test_a_fault_in_any_tile_stops_the_device_within_its_tensors(array, call):
    pattern = with_lengths([*[5] * 300, 9000, *[0] * 4200, *[2] * 300], 900, torch.int64)
    x = torch.ones(900, {"wide": 5, "empty": 0}.get(call, 1), device="npu")
    a = torch.ones(pattern.size[0], x.shape[1], device="npu")
    values = pattern.values().npu()

    def run(crow, col):
        if call == "sddmm":
            ops.sddmm(crow, col, a, x.T)
        else:
            transpose = call == "transposed"
            ops.spmm(crow, col, values, pattern.size, a if transpose else x, transpose=transpose)
        torch.npu.synchronize()

    for position in (0, 150, 301, 2400, -1):
        for error in (-20_000, 9001, -(2**63), 2**32, 2**63 - 20_000):
            arrays = {"crow": pattern.crow.clone(), "col": pattern.col.clone()}
            arrays[array][position] += error
            with pytest.raises(RuntimeError, match="device-side assertion"):
                run(*on("npu", *arrays.values()))
    run(*pattern.on("npu"))


@on_the_950
def test_training_runs_our_kernels_through_the_task_queue():
    pattern = uneven()
    values = pattern.values().npu().requires_grad_()
    A = tsa.SparseMatrix.from_csr(*pattern.on("npu"), values, pattern.size)
    x = torch.ones(900, device="npu", requires_grad=True)
    with stand_in.record() as forward:
        y = A @ x
    with stand_in.record() as backward:
        y.sum().backward()

    kernels = ["SplitTiles", "MultiplyNarrow", "AddCarries"]
    assert simt_kernels(forward) == kernels
    assert sorted(simt_kernels(backward)) == sorted([*kernels, "SplitTiles", "SampleEntries"])
    assert all(launch.queued for launch in forward + backward)


def launches_of_a_packed_product(pattern, *width):
    A = tsa.SparseMatrix.from_csr(*pattern.on("npu"), pattern.values().npu(), pattern.size).packed()
    x = torch.ones(pattern.size[1], *width, device="npu")
    with stand_in.record() as launches:
        A @ x
    return A, launches


@on_the_950
def test_a_stencil_is_read_once_and_in_few_lines():
    line = sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(300, 300))
    pattern = pattern_of(sparse.kronsum(line, line, format="csr"))
    A, launches = launches_of_a_packed_product(pattern)
    assert simt_kernels(launches) == ["MultiplyNarrow", "AddCarries"]
    col, packed = A._rows.col, A._rows.packed
    assert (
        launches[0].bytes_read(col) == launches[0].bytes_read(packed[-col.nbytes :]) == col.nbytes
    )
    assert lines_per_request(launches) < 2.5


@on_the_950
@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("hubs_first", [False, True])
def test_cores_and_warps_share_a_power_law_graph_evenly(hubs_first, width):
    nodes = 120_000 // width
    degrees = np.random.default_rng(2).zipf(2.0, nodes).clip(max=nodes)
    pattern = with_lengths(sorted(degrees, reverse=True) if hubs_first else degrees, nodes)
    _, launches = launches_of_a_packed_product(pattern, width)
    cores = launches[-2].cores
    traffic = [core.gm_bytes_read + core.gm_bytes_written for core in cores]
    assert max(traffic) < 1.2 * np.mean(traffic)
    mean_warp = launches[-2].total.warp_requests / (launches[-2].total.threads / 32)
    assert max(core.busiest_warp_requests for core in cores) < 1.5 * mean_warp
