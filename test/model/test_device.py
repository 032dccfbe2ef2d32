"""Counts, settings and torch_npu's task queue, as seen from Python."""

import ctypes
import subprocess
from pathlib import Path

import pytest
import stand_in
import torch
import torch_npu
from model_kernels import CHIP, SOURCES, launch, library, pointer


def test_a_double_buffered_kernel_and_its_counts():
    x, y = torch.randn(15, 64, device="npu"), torch.empty(15, 64, device="npu")

    with stand_in.record() as launches:
        launch("twice", x, y, 5, blocks=3)

    assert torch.equal(y, 2 * x)
    (twice,) = launches
    assert twice.kernel == "twice"
    assert twice.cores == 3 * [stand_in.Counts(5 * 256, 5 * 256, 0, 5, 5 * 64, 0)]
    assert twice.total.vector_elements == x.numel()
    assert (twice.bytes_read(x), twice.bytes_written(x)) == (x.nbytes, 0)
    assert (twice.bytes_read(y), twice.bytes_written(y[1, 3:])) == (0, 61 * 4)
    assert twice.footprint_outside(x, y) == 0


def test_traffic_counts_repeats_and_the_footprint_does_not():
    x, y = torch.ones(64, device="npu"), torch.empty(3, 64, device="npu")

    with stand_in.record() as launches:
        launch("shared_input", x, y, blocks=3)

    (shared,) = launches
    assert shared.total.scalar_gm_reads == 3
    assert shared.bytes_read(x) == shared.total.gm_bytes_read == 3 * (x.nbytes + 4)
    assert shared.bytes_written(y) == 2 * y.nbytes
    assert shared.footprint_outside(x, x[:8]) == y.nbytes
    assert shared.footprint_outside() == x.nbytes + y.nbytes


def test_recordings_nest_and_name_template_arguments():
    x, y = torch.ones(2, 64, device="npu")

    with stand_in.record() as outer:
        launch("round_trip", x, y, 1)
        with stand_in.record() as inner:
            launch("round_trip", x, y, 0)

    assert [each.kernel for each in outer] == ["round_trip<half>", "round_trip<bfloat16_t>"]
    assert [each.kernel for each in inner] == ["round_trip<bfloat16_t>"]


def test_settings_last_until_the_block_ends_even_in_an_error():
    get_soc_name = ctypes.CDLL("libascendcl.so").aclrtGetSocName
    get_soc_name.restype = ctypes.c_char_p

    def reported():
        return get_soc_name().decode(), torch.npu.get_device_limit(0)["vector_core_num"]

    x = torch.ones(1, device="npu")
    with (
        pytest.raises(RuntimeError, match="double_set"),
        stand_in.configure(vector_cores=3, soc_name="Ascend310P3"),
    ):
        assert reported() == ("Ascend310P3", 3)
        launch("double_set", x, x, 1)

    assert reported() == {"a2": ("Ascend910B1", 48), "950": ("Ascend950PR_9589", 64)}[CHIP]


def test_a_direct_launch_overtakes_the_task_queue(tmp_path):
    torch_npu_lib = Path(torch_npu.__file__).parent / "lib"
    command = ["g++", "-shared", "-fPIC", SOURCES / "task_queue.cpp", "-o", tmp_path / "queue.so"]
    subprocess.run([*command, f"-L{torch_npu_lib}", "-ltorch_npu"], check=True)
    queue, twice = ctypes.CDLL(tmp_path / "queue.so"), library().launch_twice
    x, doubled, in_order, overtaking = torch.ones(4, 64, device="npu")
    queue.enqueue(twice, pointer(x), pointer(in_order))  # torch_npu waits for a queue's first task

    with stand_in.record() as launches:
        queue.set_gate(False)
        queue.enqueue(twice, pointer(x), pointer(doubled))
        queue.enqueue(twice, pointer(doubled), pointer(in_order))
        launch("twice", doubled, overtaking, 1)
        queue.set_gate(True)

    assert [each.queued for each in launches] == [False, True, True]
    assert (in_order[0].item(), overtaking[0].item()) == (4, 2)
