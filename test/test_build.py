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
@pytest.mark.parametrize(
    "chip, record, text, needed",
    [
        ("a2", "compiler/version.info", "Version=8.5.0-beta.1", "9.0"),
        ("a3", "aarch64-linux/ascend_toolkit_install.info", "arch=aarch64\nversion=8.3.RC2", "9.0"),
        ("950", "compiler/version.info", "Version=9.0.0", "9.1"),
    ],
)
def test_an_old_cann_stops_the_build(chip, record, text, needed, tmp_path):
    (tmp_path / record).parent.mkdir()
    (tmp_path / record).write_text(text)
    run = build(tmp_path, ASCEND_HOME_PATH=str(tmp_path), TSA_NPU_CHIP=chip)
    assert f"needs CANN {needed} or later, but {tmp_path} has {text.split('=')[-1]}" in run.stderr


@pytest.mark.only("cpu")
def test_an_old_compiler_stops_the_build(tmp_path):
    run = build(tmp_path, CXX="sh -c 'echo 9.4.0' g++")
    assert re.search("needs GCC 11 or later, but .* says: 9.4.0", run.stderr)


@pytest.mark.only("cpu")
def test_an_old_torch_stops_the_build():
    script = "import torch, runpy; torch.__version__ = '2.7.0+cpu'; runpy.run_path('setup.py', {}, '__main__')"
    assert "needs torch 2.7.1 or later, but found 2.7.0+cpu" in run_python("-c", script).stderr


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
    assert [library.name for library in package.glob("*.so")] == ["_cpu.so"]
    assert json.loads((package / "_build.json").read_text())["npu_arch"] is None


@pytest.mark.only("cpu")
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    "source", sorted(ROOT.glob("csrc/simt/*/kernels/*.cu")), ids=lambda p: p.stem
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
