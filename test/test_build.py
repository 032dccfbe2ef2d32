"""The build and the import stop, with the reason, instead of giving less than was asked for."""

import json
import os
import re
import shutil
import subprocess

import pytest
from support import ROOT, run_python


def build(tmp_path, **environment):
    return run_python("setup.py", "-q", "build_ext", "--build-lib", tmp_path, **environment)


@pytest.mark.only("npu")
@pytest.mark.parametrize(
    "environment, reason",
    [
        ({"ASCEND_HOME_PATH": ""}, "ASCEND_HOME_PATH is not set"),
        ({"PATH": os.defpath}, "bisheng is not on PATH"),
        ({"TSA_NPU_CHIP": "310p"}, "TSA_NPU_CHIP is '310p', not one of a2, a3, 950"),
        ({"ASCEND_HOME_PATH": "/nonexistent"}, "the chip cannot be detected"),
    ],
)
def test_npu_half_that_cannot_be_built_stops_the_build(environment, reason, tmp_path):
    run = build(tmp_path, **environment)
    assert run.returncode != 0
    assert reason in run.stderr
    assert "TSA_CPU_ONLY=1" in run.stderr


@pytest.mark.only("npu")
def test_extra_flags_reach_bisheng(tmp_path):
    run = build(tmp_path, ASCFLAGS="-g -O1")
    assert run.returncode != 0
    assert "-O1 is not a documented option" in run.stdout


@pytest.mark.only("npu")
def test_cpu_only_build_needs_no_toolkit(tmp_path):
    run = build(tmp_path, TSA_CPU_ONLY="1", ASCEND_HOME_PATH="")
    assert run.returncode == 0, run.stderr
    package = tmp_path / "torch_sparse_ascend"
    assert [library.name for library in package.glob("*.so")] == ["_core.so"]
    assert json.loads((package / "_build.json").read_text())["npu_arch"] is None


@pytest.mark.only("cpu")
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    "source", sorted(ROOT.glob("csrc/simt/kernels/*.cu")), ids=lambda p: p.stem
)
def test_nvcc_keeps_the_float32_kernels_in_registers(source, tmp_path):
    """For an H100. Widths that are known only at run time are meant to use the stack."""
    flags = "-std=c++17", "-O3", "-arch=sm_90", "--Werror=all-warnings", "--resource-usage"
    command = ["nvcc", *flags, "-I", ROOT, "-c", source, "-o", tmp_path / "kernels.o"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

    report = subprocess.check_output("c++filt", input=run.stderr, text=True)
    stacks = re.findall(r"properties for (.*simt_kernel.*)\n\s*(\d+) bytes stack frame", report)
    hot = {name: size for name, size in stacks if not re.search("WidthUpTo|double|Complex", name)}
    assert set(hot.values()) == {"0"}, hot


@pytest.mark.only("cpu")
def test_import_under_another_torch_is_refused():
    run = run_python("-c", "import torch; torch.__version__ = '2.1.0'; import torch_sparse_ascend")
    assert "RuntimeError: torch_sparse_ascend was built for torch" in run.stderr
    assert "this is torch 2.1.0" in run.stderr
