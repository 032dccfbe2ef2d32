"""The layouts that the SIMT kernels read in place or copy, and what the 950's model counts."""

import pytest
import stand_in
import torch
from banded_reference import backward_error, dominant, gpsv, multiply, random_bands
from support import assert_close, lines_per_request, on, ops, simt_kernels, uniform, wide

pytestmark = pytest.mark.only("950", "cuda")

on_the_950 = pytest.mark.only("950")
both_ways = pytest.mark.parametrize("transpose", [False, True], ids=["plain", "transposed"])
CORES = 64


def in_order(tensor, order):
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


@both_ways
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (1, 2, 3, 0), (1, 0, 3, 2), (3, 1, 0, 2)], ids=str)
def test_large_operands_in_mixed_layouts(order, transpose, device):
    """Large enough to be copied where lanes lie apart, and with more batch axes than a kernel has."""
    bands, x = random_bands(2, 40, 30, 3, 11), uniform(40, 30, 3, 11)
    bands[0], bands[1] = bands[0][:, :, :1], in_order(bands[1][:, :1], order)
    bands[2], bands[3] = in_order(bands[2], order), bands[3][..., :1].expand_as(x)
    b = in_order(multiply(bands, x, transpose).float(), order)
    *bands, moved_x, moved_b = on(device, *bands, in_order(x, order), b)
    for factor in (None, ops._banded_factor(bands)):
        assert_close(ops._banded_solve(bands, moved_b, factor, transpose=transpose), x)
    assert_close(ops._banded_matvec(bands, moved_x, transpose=transpose), b)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 1, 3), (3, 2, 1, 0)], ids=str)
@pytest.mark.parametrize("summed", [[], [1], [3], [1, 3], [1, 2, 3]], ids=str)
def test_gradients_summed_over_any_axes(summed, order, device):
    u, v = uniform(21, 70, 2, 1), in_order(uniform(21, 70, 2, 19), order)
    offsets = [*range(-18, 19), 20, -20, 21, 2**62]
    wanted = torch.zeros(len(offsets), *v.shape, dtype=torch.float64)
    for band, offset in zip(wanted, offsets[:-1], strict=False):
        rows = torch.arange(21)[max(-offset, 0) : max(21 - max(offset, 0), 0)]
        band[rows] = -wide(u)[rows] * v[rows + offset]
    bands = ops._band_gradients(*on(device, u, v), offsets, summed)
    assert_close(bands, wanted.sum([axis + 1 for axis in summed], True) if summed else wanted)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=str)
def test_many_long_systems_of_which_one_is_badly_scaled(order, device):
    system = [in_order(tensor, order) for tensor in dominant(4500, 37)]
    system[2][3000, 20] = 1e20
    assert backward_error(system, gpsv(*on(device, *system))) < 1e-5


@on_the_950
def test_training_runs_our_kernels_through_the_task_queue():
    system = [tensor.requires_grad_() for tensor in on("npu", *dominant(8, 5))]
    with stand_in.record() as launches:
        gpsv(*system).sum().backward()
        bands = [band.detach() for band in system[:5]]
        ops._banded_matvec(bands, system[5])
        ops._banded_inverse(bands, ops._banded_factor(bands))
    assert simt_kernels(launches) == [
        *("EliminateSystems", "SolveSystems") * 2,
        "BandGradients",
        *("MultiplyBands", "FactorSystems", "InvertSystems"),
    ]
    assert all(launch.queued for launch in launches)


@on_the_950
@both_ways
def test_a_solve_moves_few_words_in_whole_lines(transpose):
    inputs = on("npu", *dominant(32, 32768))
    with stand_in.record() as launches:
        x = gpsv(*inputs, transpose=transpose)

    launch, qr = launches
    assert (qr.total.gm_bytes_read, qr.total.gm_bytes_written) == (x[0].nbytes, 0)
    assert [launch.bytes_read(t) / x[0].nbytes for t in inputs] == [30, 31, 32, 31, 30, 32]
    assert (launch.bytes_written(x), launch.bytes_read(x)) == (x.nbytes, 0)
    words = (launch.total.gm_bytes_read + launch.total.gm_bytes_written) / x.nbytes
    assert words < (15 if transpose else 13)
    assert lines_per_request(launches) == 1
    assert [core.threads for core in launch.cores] == [256] * CORES
    # Two systems take turns in each thread's workspace.
    assert launch.footprint_outside(*inputs, x) < 2.1 * x.nbytes


@on_the_950
def test_a_small_batch_reaches_every_core():
    with stand_in.record() as launches:
        gpsv(*on("npu", *dominant(8, 4096)))
    assert [core.threads for core in launches[0].cores] == [64] * CORES


@on_the_950
def test_systems_along_the_last_axis_are_interleaved_for_sweeps_only():
    *bands, b = on("npu", *(in_order(tensor, (1, 0)) for tensor in dominant(128, 512)))
    with stand_in.record() as launches:
        x = gpsv(*bands, b)
        ops._banded_matvec(bands, x)
    solve, _, product = launches
    assert (solve.bytes_read(b), lines_per_request([solve])) == (0, 1)
    assert product.bytes_read(bands[2]) == b.nbytes
    assert lines_per_request([product]) < 1.5


@on_the_950
@pytest.mark.parametrize("k, systems", [(1, 3), (2, 1)])
def test_long_systems_fill_the_chip(k, systems):
    bands, x = random_bands(k, 262_200, systems), uniform(262_200, systems)
    *bands, b = on("npu", *bands, multiply(bands, x).float())
    with stand_in.record() as launches:
        solution = ops._banded_solve(bands, b)

    reduce, *_, expand, check = launches
    assert simt_kernels([reduce, expand]) == ["ReducePartitions", "ExpandPartitions"]
    for launch in (reduce, expand):
        assert sum(core.threads > 0 for core in launch.cores) == CORES
        assert lines_per_request([launch]) < 2.5
    assert check.total.gm_bytes_read == 4 * systems
    assert_close(solution, x)


@on_the_950
def test_a_sum_over_the_batch_fills_the_chip_even_with_few_rows():
    u, v = on("npu", uniform(4, 65536), uniform(4, 65536))
    with stand_in.record() as launches:
        ops._band_gradients(u, v, [-2, -1, 0, 1, 2], [1])
    assert [core.threads for core in launches[0].cores] == [512] * CORES
    assert launches[0].bytes_read(u) == u.nbytes
    assert lines_per_request(launches) == 1
