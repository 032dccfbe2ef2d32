"""python -m torch_sparse_ascend"""

import pytest
from support import run_python

# Replaces one op's kernel with one that goes wrong in a single entry, then runs the check.
PLANT = """
import runpy, sys, torch, torch_sparse_ascend
op = torch.ops.sparse_ascend._triangle_product.default

def faulty(u, v, *, upper, strict):
    out = (u @ v.mT).tril()
    {fault}
    return out

library = torch.library.Library("sparse_ascend", "IMPL")
library.impl(op, faulty, "CPU")
sys.argv[1:] = ["--quick"]
runpy.run_module("torch_sparse_ascend")
"""


def test_a_sound_build_passes(device, tmp_path):
    options = ["--quick"] if device == "npu" else []
    run = run_python("-m", "torch_sparse_ascend", f"--device={device}", *options, cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.endswith("All checks passed.\n")
    assert ("npu:0: Ascend9" in run.stdout) == (device == "npu")
    assert run.stdout.count("gpsv_interleaved_batch ") == 1


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "fault, report",
    [
        ("out[-1, -1, 0] *= 1.01", "trmm, small, torch.float32: the error is"),
        ("out[0, 0, 0] = torch.nan", "triangular_solve, large, torch.float32: the error is nan"),
        ("raise RuntimeError('no such core')", "torch.float32: RuntimeError: no such core"),
    ],
)
def test_a_planted_fault_in_a_gradient_kernel_is_caught(fault, report):
    run = run_python("-c", PLANT.format(fault=fault))
    assert run.returncode == 1, run.stderr
    assert report in run.stdout
    assert "cpu, spmv" not in run.stdout


@pytest.mark.only("cpu")
def test_an_absent_device_is_an_error():
    run = run_python("-m", "torch_sparse_ascend", "--device=npu")
    assert run.returncode == 2
    assert "npu: back end not built" in run.stdout
