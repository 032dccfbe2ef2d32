"""What the host model counts while the Ascend kernels run. Counts are not timings."""

import os

import pytest
import stand_in
import torch
from banded_reference import backward_error, dominant, gpsv
from support import message_of, on

pytestmark = pytest.mark.only("npu")

CORES_AND_L2 = {"a2": (48, 192 << 20), "950": (64, 128 << 20)}


def test_training_runs_our_kernels_through_the_task_queue():
    system = [tensor.requires_grad_() for tensor in on("npu", *dominant(8, 5))]
    with stand_in.record() as launches:
        gpsv(*system).sum().backward()
    assert [launch.kernel for launch in launches] == [
        "solve_pentadiagonal<float, false>",
        "solve_pentadiagonal<float, true>",
        "band_gradients<float>",
    ]
    assert all(launch.queued for launch in launches)


@pytest.mark.parametrize("transpose", [False, True])
def test_traffic_and_instruction_length(transpose):
    cores, l2_bytes = CORES_AND_L2[os.environ["STAND_IN_CHIP"]]
    system = dominant(128, 65536)
    inputs = on("npu", *system)

    with stand_in.record() as launches:
        x = gpsv(*inputs, transpose=transpose)

    (launch,) = launches
    rows_read = [launch.bytes_read(tensor) / x[0].nbytes for tensor in inputs]
    assert rows_read == [126, 127, 128, 127, 126, 128]
    assert (launch.bytes_written(x), launch.bytes_read(x)) == (x.nbytes, 0)
    assert launch.footprint_outside(*inputs, x) < l2_bytes / 2
    assert launch.total.scalar_gm_reads == 0
    assert launch.total.vector_elements / launch.total.vector_instructions >= 256
    work = [core.vector_elements for core in launch.cores]
    assert len(work) == cores
    assert max(work) < 1.05 * min(work)
    assert backward_error([t[:, ::97] for t in system], x.cpu()[:, ::97], transpose) < 1e-5


@pytest.mark.parametrize("cores", [1, 3, 40])
def test_the_core_count_does_not_change_the_result(cores):
    system = dominant(23, 3001)
    system[2][5, ::500] = 1e20
    inputs = on("npu", *system)
    with stand_in.configure(vector_cores=cores), stand_in.record() as launches:
        x = gpsv(*inputs)
    assert len(launches[0].cores) == cores
    assert torch.equal(x, gpsv(*inputs))
    assert backward_error(system, x) < 1e-5


def test_another_chip_is_refused():
    other = {"a2": "Ascend950PR_9599", "950": "Ascend910B1"}[os.environ["STAND_IN_CHIP"]]
    system = on("npu", *dominant(4, 2))
    with stand_in.configure(soc_name=other):
        message = message_of(RuntimeError, gpsv, *system)
    assert "were built for dav-" in message
    assert f"this chip is {other}" in message
