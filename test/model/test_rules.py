"""Each rule catches a wrong kernel, and lets the same kernel pass once it is put right."""

import re
import subprocess
import sys

import pytest
import torch
from model_kernels import CHIP, launch, library_path

RULES = {
    "compute_before_load": "[hazard] Abs: reads UB that MTE2 may still be writing",
    "store_before_compute": "[hazard] DataCopyPad: reads UB that V may still be writing",
    "load_over_operand": "[hazard] DataCopyPad: writes UB that V may still be reading",
    "vector_read_after_write": "[hazard] Abs: reads UB that an earlier V instruction",
    "in_place_after_read": "[hazard] Abs: writes UB that an earlier V instruction",
    "overlapping_loads": "[hazard] DataCopyPad: writes UB that an earlier MTE2 instruction",
    "overlapping_stores": "[hazard] DataCopyPad: writes GM that an earlier MTE3 instruction",
    "flag_set_too_early": "[hazard] Abs: reads UB that MTE2",
    "broken_chain": "[hazard] DataCopyPad: reads UB that MTE2",
    "barrier_on_one_pipe": "[hazard] DataCopyPad: reads UB that MTE2",
    "scalar_read_too_early": "[hazard] GetValue: reads UB that V",
    "scalar_write_late": "[hazard] Abs: reads UB that S may still be writing; the event S_V",
    "workspace_read_back": "[hazard] DataCopyPad: reads GM that MTE3 may still be writing",
    "workspace_overwritten": "[hazard] DataCopyPad: writes GM that MTE2 may still be reading",
    "wait_without_set": "[flag] V_S id 1 is awaited but not set",
    "double_set": "[flag] V_S id 0 is set twice",
    "flag_left_set": "[flag] V_S id 0 is still set at exit",
    "event_id_too_large": "[flag] event id 8",
    "scalar_gm_store": "[scalar-gm] a scalar store",
    "scalar_gm_read_back": "[scalar-gm] GetValue: reads GM that this launch wrote",
    "queue_tensor_leaked": "[queue] a tensor has not been freed",
    "queue_exhausted": "[queue] AllocTensor: all 1 buffers",
    "queue_too_deep": "[queue] EnQue: the depth of 1",
    "queue_empty": "[queue] DeQue: the queue is empty",
    "queue_foreign_tensor": "[queue] FreeTensor: the tensor is not one",
    "queue_too_many_buffers": "[queue] 9 buffers share a position",
    "queue_input_stored_directly": "[hazard] DataCopyPad: reads UB that MTE2",
    "queue_used_after_free": "[hazard] DataCopyPad: writes UB that V may still be reading",
    "queue_event_id_reused": "[flag] MTE2_V id 0 is set twice",
    "second_pipe": "[pipe] a kernel has only one TPipe",
    "too_many_buffers": "[pipe] InitBuffer: a kernel has at most 64",
    "ub_full": "[ub-capacity] InitBuffer",
    "ub_overrun": "[ub-bounds] Duplicate: an access of 260 bytes ends 4 bytes past",
    "ub_overrun_by_padding": "[ub-bounds] DataCopyPad",
    "ub_unset_tensor": "[ub-bounds] Duplicate: a LocalTensor has no buffer",
    "misaligned_operand": "[alignment] Abs",
    "misaligned_copy": "[alignment] DataCopyPad",
    "partial_overlap": "[overlap] Abs",
    "cast_in_place": "[overlap] Cast",
    "cast_mode": "[mode] Cast to bfloat16_t",
    "select_mode": "[mode] Select",
    "ragged_compare": "[count] a comparison of 56 elements",
    "negative_count": "[count] Abs: the count is -1",
    "too_many_rows": "[field-limit] DataCopyPad: blockCount is 4096",
    "row_splits_an_element": "[field-limit] DataCopyPad: blockLen is 9",
    "padding_too_wide": "[field-limit] DataCopyPad: rightPadding",
    "gm_past_declared_size": "[gm-bounds] DataCopyPad: bytes 4 to 260 are outside the 256",
    "gm_unallocated": "[gm-bounds] DataCopyPad: 256 bytes at",
    "traps": "[trap] a device-side assertion failed",
    "gather_past_the_source": "[ub-bounds] Gather",
    "gather_splits_an_element": "[alignment] Gather: an offset splits",
    "gather_in_place": "[overlap] Gather",
    "gather_before_load": "[hazard] Gather: reads UB that MTE2",
    "gather_mask_past_the_source": "[ub-bounds] GatherMask",
    "gather_mask_pattern": "[mode] GatherMask",
    "broadcast_in_place": "[overlap] Brcb",
    "broadcast_stride": "[mode] Brcb",
    "index_overflows": "[field-limit] CreateVecIndex",
    "mask_too_long": "[field-limit] Mul's mask is 65",
    "repeats_collide": "[overlap] Mul: one repeat",
    "stride_past_the_buffer": "[ub-bounds] Mul",
    "too_many_repeats": "[field-limit] WholeReduceSum's repeatTime is 256",
    "l0_load_before_l1_load": "[hazard] LoadData: reads L1 that MTE2 may still be writing",
    "l1_overwritten": "[hazard] DataCopy: writes L1 that MTE1 may still be reading",
    "product_before_load": "[hazard] Mmad: reads L0A that MTE1 may still be writing",
    "l0_overwritten": "[hazard] LoadData: writes L0B that M may still be reading",
    "small_products_unordered": "[hazard] Mmad: writes L0C that an earlier M instruction",
    "small_products_lack_a_barrier": "[hazard] Mmad: writes L0C that an earlier M instruction",
    "store_before_product": "[hazard] Fixpipe: reads L0C that M may still be writing",
    "result_overwritten": "[hazard] Mmad: writes L0C that FIX may still be reading",
    "result_read_back": "[hazard] DataCopy: reads GM that FIX may still be writing",
    "l1_full": "[cube-capacity] InitBuffer: buffers take 524320 bytes of L1",
    "l0a_full": "[cube-capacity] InitBuffer: buffers take 65568 bytes of L0A",
    "l0b_full": "[cube-capacity] InitBuffer: buffers take 65568 bytes of L0B",
    "product_overruns": "[cube-bounds] Mmad",
    "misaligned_fractal": "[alignment] LoadData: L0A",
    "misaligned_result": "[alignment] Mmad: L0C",
    "operands_swapped": "[position] Mmad: an operand is not in L0A",
    "ub_on_a_cube_core": "[core-kind] InitBuffer",
    "l1_on_a_vector_core": "[core-kind] InitBuffer",
    "vector_event_on_a_cube_core": "[core-kind] an event names",
    "pitch_too_large": "[field-limit] DataCopy: srcDValue is 65536",
    "l1_columns_collide": "[overlap] DataCopy",
    "l1_rows_spread": "[mode] DataCopy",
    "too_many_fractals": "[field-limit] LoadData",
    "load_of_the_other_chip": "[mode] LoadData: these parameters are for",
    "product_of_one_row": "[mode] Mmad: an m of 1",
    "product_too_deep": "[field-limit] Mmad: k is 4096",
    "unit_flag": "[mode] Mmad: unitFlag",
    "result_rows_collide": "[overlap] Fixpipe",
    "result_with_relu": "[mode] Fixpipe",
    "atomics_left_on": "[mode] atomic adds are still on at exit",
    "atomics_on_a_vector_core": "[mode] atomic stores",
}

RULES_OF_ONE_CHIP = [
    ("a2", "integer_order", "[mode] this chip compares int32_t with EQ only"),
    ("a2", "shift_too_far", "[field-limit] ShiftRight by 33"),
    ("a2", "index_over_operand", "[hazard] SetValue: writes UB that V may still be reading"),
    ("a2", "l0c_full", "[cube-capacity] InitBuffer: buffers take 131104 bytes of L0C"),
    ("a2", "library_flag_reused", "[flag] M_MTE1 id 2 is set twice"),
    ("a2", "transposes_collide", "[overlap] LoadDataWithTranspose"),
    ("a2", "fractal_of_floats_transposed", "[mode] LoadData: ifTranspose is for 16-bit"),
    ("950", "half_a_square_transposed", "[field-limit] LoadData: transposing floats"),
    ("950", "depth_aligned", "[mode] Mmad: this chip lacks kDirectionAlign"),
    ("950", "zero_count", "[count] Abs: this chip does not promise"),
    ("950", "ub_gap_too_large", "[field-limit] DataCopyPad: the UB stride is 65536"),
]


def run(kernel, *, wrong, blocks=1):
    x, y = torch.zeros(4096, device="npu"), torch.zeros(4096, device="npu")
    launch(kernel, x, y, wrong, blocks)
    y.cpu()


def assert_caught_only_when_wrong(kernel, message, blocks=1):
    with pytest.raises(RuntimeError, match=message):
        run(kernel, wrong=True, blocks=blocks)
    run(kernel, wrong=False, blocks=blocks)  # also shows that the error does not linger


@pytest.mark.parametrize("kernel", RULES)
def test_rule(kernel):
    assert_caught_only_when_wrong(kernel, re.escape(f"kernel {kernel}, core 0: {RULES[kernel]}"))


@pytest.mark.parametrize(("chip", "kernel", "message"), RULES_OF_ONE_CHIP)
def test_rule_of_one_chip(chip, kernel, message):
    if chip == CHIP:
        assert_caught_only_when_wrong(kernel, re.escape(message))
    else:
        run(kernel, wrong=True)


@pytest.mark.parametrize(
    ("kernel", "access"),
    [("cores_write_one_byte", "core 1 writes"), ("core_reads_anothers_result", "core 0 reads")],
)
def test_cores_keep_apart(kernel, access):
    assert_caught_only_when_wrong(kernel, rf"{kernel}: \[cross-core\] {access} GM", blocks=2)


def test_a_launch_needs_a_block():
    with pytest.raises(RuntimeError, match=r"\[launch\] 0 blocks"):
        run("double_set", wrong=False, blocks=0)


def test_a_script_that_never_waits_still_fails():
    script = (
        "import ctypes, torch; torch.npu.init();"
        f"ctypes.CDLL({library_path()!r}).launch_double_set(1, None, None, 1)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert result.returncode == 1
    assert "kernel double_set, core 0: [flag]" in result.stderr
