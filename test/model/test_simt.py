"""SIMT mode: each rule beside the same kernel put right, what the calls return, and the counts."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest
import stand_in
import torch
from model_kernels import build, pointer

SOURCES = Path(__file__).parent / "simt"
on_the_950 = pytest.mark.only("950")

RULES = {
    "ub_read_before_barrier": "[race] reads UB at offset 0, which thread 0 wrote",
    "ub_overwritten": "[race] writes UB at offset 4, which thread 0 read",
    "last_reader_writes": "[race] writes GM at offset 0, which other threads read",
    "threads_write_one_float": "[race] writes GM at offset 0, which thread 0 wrote",
    "threads_write_one_half": "[race] writes GM at offset 2, which thread 0 wrote",
    "fence_for_a_barrier": "[race] reads GM",
    "shuffle_for_a_barrier": "[race] reads GM",
    "past_a_tensor": "[gm-bounds] reads 4 bytes at offset 16384 of a tensor of 16384 (thread 63)",
    "before_a_tensor": "[gm-bounds] writes",
    "misaligned_float": "[alignment] reads 4 bytes at offset 2",
    "past_an_array": "[ub-bounds] writes 4 bytes at offset 256 of an array of 256",
    "past_dynamic_ub": "[ub-bounds] writes 4 bytes at offset 256 of an array of 256",
    "no_room_for_the_cache": "[ub-capacity] arrays take 221216 bytes",
    "warp_skips_a_barrier": "[divergence] reaches its end, but thread 0 reaches asc_syncthreads",
    "two_barriers": "[divergence] reaches asc_syncthreads on line",
    "lane_skips_a_shuffle": "[divergence] reaches its end, but thread 0 reaches asc_shfl_down",
    "lanes_loop_unequally": "[divergence] reaches asc_reduce_add",
    "shuffle_width": "[field-limit] asc_shfl: a width of 12",
    "shuffle_mask": "[field-limit] asc_shfl_xor's lane_mask is 8",
    "thread_traps": "[trap] a device-side assertion failed (thread 40)",
    "over_the_bounds": "[threads] 257 threads exceed the launch bounds of 256",
    "over_the_default_bounds": "[threads] 1025 threads exceed the launch bounds of 1024",
    "over_the_chips_limit": "[threads] 4096 threads is outside 1 to 2048",
    "not_a_simt_function": "[threads] asc_vf_call needs a __simt_vf__ function",
    "called_directly": "[threads] a __simt_vf__ function runs only under asc_vf_call",
    "local_as_argument": "[pointer] argument 1 of asc_vf_call",
    "local_in_a_struct": "[pointer] writes",
    "kernel_fills_too_little": "[uninitialised] reads UB at offset 252",
    "threads_beside_a_pipe": "[mode] threads beside TPipe's buffers",
}

RULES_OF_A_SECOND_CORE = {
    "cores_write_one_float": "[cross-core] writes GM at offset 0, which another core wrote",
    "core_overwrites_an_input": "[cross-core] writes GM at offset 0, which another core read",
    "core_reads_a_result": "[cross-core] reads GM at offset 0, which another core wrote",
    "ub_never_written": "[uninitialised] reads UB at offset 0",
}


def run(kernel, x, option=0, blocks=1):
    x, y = x.to("npu"), torch.zeros(4096, device="npu")
    ctypes.CDLL(build(SOURCES))[f"launch_{kernel}"](blocks, pointer(x), pointer(y), option)
    torch.npu.synchronize()
    return y


@on_the_950
@pytest.mark.parametrize("kernel", RULES | RULES_OF_A_SECOND_CORE)
def test_rule(kernel):
    blocks = 1 if kernel in RULES else 2
    message = f"kernel {kernel}, core {blocks - 1}: {(RULES | RULES_OF_A_SECOND_CORE)[kernel]}"
    with pytest.raises(RuntimeError, match=re.escape(message)):
        run(kernel, torch.zeros(4096), True, blocks)
    run(kernel, torch.zeros(4096), False, blocks)


@on_the_950
def test_a_freed_tensor_is_out_of_bounds_once_the_queue_is_empty():
    launch = ctypes.CDLL(build(SOURCES)).launch_strided_copy
    x, y = torch.zeros(64, device="npu"), torch.zeros(64, device="npu")
    freed = pointer(x)
    del x
    launch(1, freed, pointer(y), 1)
    torch.npu.synchronize()

    launch(1, freed, pointer(y), 1)
    with pytest.raises(RuntimeError, match=r"\[gm-bounds\] reads"):
        torch.npu.synchronize()


@on_the_950
def test_warp_calls():
    x = torch.randint(-99, 99, (64,)).float()
    groups, warps, lanes = x.view(4, 16), x.view(2, 32), torch.arange(64)
    expected = [
        groups[:, 5:6].expand(4, 16),
        torch.cat([groups[:, :2], groups[:, :-2]], 1),
        torch.cat([groups[:, 2:], groups[:, -2:]], 1),
        x[lanes ^ 5],
        *(reduce(warps, 1, True).expand(2, 32) for reduce in (torch.sum, torch.amax, torch.amin)),
        (warps > 0).cumsum(1) - (warps > 0).long(),
        lanes >= 32,
        lanes < 32,
    ]

    results = run("warp_calls", x).cpu()[:640].view(10, 64)

    assert results.tolist() == [row.flatten().tolist() for row in expected]


@on_the_950
def test_scalar_calls_and_the_settings():
    x = torch.cat([torch.tensor([1e-40]), torch.rand(63) + 1])
    root, half, bfloat16, doubled = run("scalar_calls", x).cpu()[:256].view(4, 64)
    with stand_in.configure(perturb_ulp=True, flush_subnormals=True):
        rough_root, _, _, flushed = run("scalar_calls", x).cpu()[:256].view(4, 64)

    assert root[0] == 0
    assert torch.equal(root[1:], x[1:].double().sqrt().float())
    assert torch.equal(half, x.half().float())
    assert torch.equal(bfloat16, x.bfloat16().float())
    assert (rough_root.view(torch.int32) - root.view(torch.int32))[1:].abs().eq(1).all()
    assert doubled[0] > 0 == flushed[0]


@on_the_950
def test_a_full_block_shares_ub_across_barriers():
    x = torch.randint(99, (2, 2048)).float()
    with stand_in.record() as launches:
        y = run("block_sums", x, blocks=2)

    assert torch.equal(y.cpu()[:2], x.sum(1).flip(0))
    assert [(core.threads, core.barriers) for core in launches[0].cores] == 2 * [(2048, 11)]


@on_the_950
@pytest.mark.parametrize(("stride", "lines_per_load"), [(0, 1), (1, 1), (2, 2), (32, 32)])
def test_counts_show_coalescing(stride, lines_per_load):
    x = torch.zeros(4096, device="npu")
    with stand_in.record() as launches:
        y = run("strided_copy", x, stride)

    (launch,) = launches
    assert (launch.total.warp_requests, launch.total.transactions) == (4, 2 * lines_per_load + 2)
    assert launch.total.gm_bytes_read == launch.bytes_read(x) == launch.bytes_written(y) == 256
    assert launch.footprint_outside(y) == (256 if stride else 4)


@on_the_950
def test_counts_show_imbalance():
    with stand_in.record() as launches:
        run("one_long_thread", torch.zeros(4096), 100)

    counts = launches[0].total
    assert (counts.threads, counts.warp_requests, counts.busiest_warp_requests) == (1, 200, 200)


def test_simt_compiles_only_for_the_950(tmp_path):
    flags = ["-fPIC", "-shared", "--npu-arch=dav-2201", "-o", tmp_path / "k.so"]
    result = subprocess.run(["bisheng", *flags, SOURCES / "values.asc"], capture_output=True)

    assert result.returncode == 1
    assert b"__simt_vf__" in result.stderr
