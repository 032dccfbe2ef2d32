"""What the host model counts while the vector kernels run. Counts are not timings."""

import os

import pytest
import stand_in
import torch
from banded_reference import backward_error, dense, dominant, gpsv, multiply, random_bands
from support import assert_close, message_of, on, ops, uniform, wide

pytestmark = pytest.mark.only("npu")

CORES, L2_BYTES = 48, 192 << 20
on_the_a2 = pytest.mark.only("a2")
both_ways = pytest.mark.parametrize("transpose", [False, True], ids=["plain", "transposed"])


def mean_instruction(launches):
    totals = [launch.total for launch in launches]
    return sum(t.vector_elements for t in totals) / sum(t.vector_instructions for t in totals)


def uses_all_cores(launch):
    return sum(core.vector_elements > 0 for core in launch.cores) == CORES


@on_the_a2
def test_training_runs_our_kernels_through_the_task_queue():
    system = [tensor.requires_grad_() for tensor in on("npu", *dominant(8, 5))]
    with stand_in.record() as launches:
        gpsv(*system).sum().backward()
        bands = [band.detach() for band in system[:5]]
        ops._banded_matvec(bands, system[5])
        ops._banded_inverse(bands, ops._banded_factor(bands))
    assert [launch.kernel for launch in launches] == [
        *("banded_eliminate", "banded_solve") * 2,
        "band_gradients",
        *("banded_multiply", "banded_factor", "banded_invert"),
    ]
    assert all(launch.queued for launch in launches)


@both_ways
@on_the_a2
def test_traffic_and_instruction_length(transpose):
    system = dominant(128, 65536)
    inputs = on("npu", *system)

    with stand_in.record() as launches:
        x = gpsv(*inputs, transpose=transpose)

    launch, qr = launches
    assert (qr.total.gm_bytes_read, qr.total.gm_bytes_written) == (x[0].nbytes, 0)
    rows_read = [launch.bytes_read(tensor) / x[0].nbytes for tensor in inputs]
    assert rows_read == [126, 127, 128, 127, 126, 128]
    assert (launch.bytes_written(x), launch.bytes_read(x)) == (x.nbytes, 0)
    assert launch.footprint_outside(*inputs, x) < L2_BYTES / 2
    assert launch.total.scalar_gm_reads == 0
    assert mean_instruction([launch]) >= 256
    work = [core.vector_elements for core in launch.cores]
    assert len(work) == CORES
    assert max(work) < 1.05 * min(work)
    assert backward_error([t[:, ::97] for t in system], x.cpu()[:, ::97], transpose) < 1e-5


@both_ways
def test_qr_reads_a_stored_factor_once_and_the_bands_only_for_the_residual(transpose):
    system = dominant(16, 1000)
    # The first pivot of elimination is 0, but the matrix is still well conditioned.
    system[2][0], system[3][0], system[1][1] = 0, 6, 6
    *bands, b = on("npu", *system)
    factor = ops._banded_factor(bands)
    with stand_in.record() as launches:
        x = ops._banded_solve(bands, b, factor, transpose=transpose)
    _, launch = launches
    assert [launch.bytes_read(band) / b[0].nbytes for band in bands] == [14, 15, 16, 15, 14]
    assert launch.bytes_read(factor) < 1.1 * factor.nbytes
    assert backward_error(system, x, transpose) < 1e-5


@on_the_a2
def test_shared_operands_are_read_in_place_once_for_each_tile(dtype):
    bands, x = random_bands(2, 16, 1, dtype=dtype), uniform(16, 4096, dtype=dtype)
    b = multiply(bands, x).to(dtype)
    *bands, x, b = on("npu", *bands, x, b)
    bands[0] = bands[0].expand_as(b)
    factor = ops._banded_factor([band[:, :1] for band in bands])
    with stand_in.record() as launches:
        solution, product = ops._banded_solve(bands, b, factor), ops._banded_matvec(bands, x)
    solve, _, matvec = launches
    assert 0 < solve.bytes_read(bands[2]) <= len(solve.cores) * bands[2].nbytes
    assert [matvec.bytes_read(band) // x.element_size() for band in bands] == [14, 15, 16, 15, 14]
    assert_close(solution, x.cpu())
    assert_close(product, b.cpu())


@on_the_a2
def test_a_shared_band_among_others_is_read_in_place():
    system = dominant(16, 300)
    system[2] = system[2][:, :1].clone()
    inputs = on("npu", *system)
    with stand_in.record() as launches:
        x = gpsv(*inputs)
    launch, _ = launches
    assert launch.bytes_read(inputs[2]) == len(launch.cores) * inputs[2].nbytes
    assert backward_error(system, x) < 1e-5


@both_ways
@pytest.mark.parametrize("k", range(1, 18))
def test_wide_bands_fit_on_chip(k, transpose):
    """On one core, so that tiles are as wide as they can be, and with 16-bit rows to widen."""
    bands = random_bands(k, 3, 200, dtype=torch.bfloat16)
    bands[k][1] = 2.0**40  # to be refined
    b = uniform(3, 200, dtype=torch.bfloat16)
    inverse = dense([wide(band) for band in bands], transpose).inverse()
    x = (inverse @ wide(b).T[..., None])[..., 0].T
    *bands, b = on("npu", *bands, b)
    with stand_in.configure(vector_cores=1):
        factor = ops._banded_factor(bands)
        for stored in (None, factor):
            assert_close(ops._banded_solve(bands, b, stored, transpose=transpose), x)
        assert_close(ops._banded_inverse(bands, factor)[k], inverse.diagonal(0, 1, 2).T)


@pytest.mark.parametrize("k, systems", [(1, 4), (2, 1)])
@on_the_a2
def test_long_systems_fill_the_chip(k, systems):
    bands, x = random_bands(k, 1_000_003, systems), uniform(1_000_003, systems)
    *bands, b = on("npu", *bands, multiply(bands, x).float())
    with stand_in.record() as launches:
        solution = ops._banded_solve(bands, b)

    reduce, *deeper, expand, check = launches
    assert (reduce.kernel, expand.kernel) == ("reduce_partitions", "expand_partitions")
    assert uses_all_cores(reduce)
    assert uses_all_cores(expand)
    assert mean_instruction(launches) >= 200
    (sequential,) = (launch for launch in deeper if launch.kernel == "banded_solve")
    assert sequential.total.vector_instructions < reduce.total.vector_instructions / 4
    assert check.total.gm_bytes_read == 4 * systems
    assert all(launch.queued for launch in launches)
    assert_close(solution, x)


@on_the_a2
def test_products_of_a_long_system_fill_the_chip():
    *bands, x = on("npu", *dominant(300_001, 3))
    with stand_in.record() as launches:
        y = ops._banded_matvec(bands, x)
        for summed in ([], [1]):
            ops._band_gradients(y, x, [-2, -1, 0, 1, 2], summed)
    assert len(launches) == 3
    for launch in launches:
        assert uses_all_cores(launch)
        assert mean_instruction([launch]) >= 1000


@pytest.mark.parametrize("summed", [[], [1], [2], [1, 2]], ids=str)
@pytest.mark.parametrize("shape", [(700, 1, 3), (45, 7, 11), (5, 3, 300), (3, 2, 4500)], ids=str)
@on_the_a2
def test_gradients_need_no_temporary(shape, summed):
    u, v, m = uniform(*shape), uniform(*shape), shape[0]
    offsets = [*range(-18, 19), m - 1, 1 - m]
    wanted = torch.zeros(len(offsets), *shape, dtype=torch.float64)
    for band, offset in zip(wanted, offsets, strict=True):
        rows = torch.arange(m)[max(-offset, 0) : max(m - max(offset, 0), 0)]
        band[rows] = -wide(u)[rows] * v[rows + offset]
    u, v = on("npu", u, v)
    with stand_in.record() as launches:
        bands = ops._band_gradients(u, v, offsets, summed)
    assert_close(bands, wanted.sum([axis + 1 for axis in summed], True) if summed else wanted)
    assert sum(launch.total.gm_bytes_written for launch in launches) == bands.nbytes


@pytest.mark.parametrize("cores", [1, 3, 40])
def test_the_core_count_does_not_change_the_result(cores):
    system = dominant(23, 3001)
    system[2][5, ::500] = 1e20
    inputs = on("npu", *system)
    with stand_in.configure(vector_cores=cores), stand_in.record() as launches:
        x = gpsv(*inputs)
    assert cores // 2 < len(launches[0].cores) <= cores
    assert torch.equal(x, gpsv(*inputs))
    assert backward_error(system, x) < 1e-5


def test_another_chip_is_refused():
    other = {"a2": "Ascend950PR_9599", "950": "Ascend910B1"}[os.environ["STAND_IN_CHIP"]]
    system = on("npu", *dominant(4, 2))
    with stand_in.configure(soc_name=other):
        message = message_of(RuntimeError, gpsv, *system)
    assert "were built for dav-" in message
    assert f"this chip is {other}" in message
