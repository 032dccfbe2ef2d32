"""The compiler wrapper: its options, its launch syntax, its two passes and the types it refuses."""

import ctypes
import subprocess

import pytest
import torch
from model_kernels import ARCH, CHIP, FLAGS, SOURCES, launch, library
from stand_in.bisheng import rewrite_launches


def bisheng(*arguments):
    return subprocess.run(["bisheng", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FLAGS, "k.asc", "-O1"], "-O1 is not a documented option"),
        ([*FLAGS, "k.asc", "-march=native"], "-march=native is not a documented option"),
        ([*FLAGS, "k.asc", "--npu-arch=2201"], "--npu-arch=2201 is not a documented option"),
        ([*FLAGS, "k.asc", "--enable-simt"], "does not model --enable-simt"),
        ([*FLAGS, "k.cpp", "-x", "asc"], "put -x asc before it"),
        ([*FLAGS, "k.asc", "-I"], "-I needs a value"),
        ([*FLAGS, "k.asc", "-mllvm"], "the only documented value of -mllvm"),
        ([*FLAGS, "k.asc", "-mllvm", "-cce-aicore-jump-expand"], "the only documented value"),
        ([*FLAGS, "k.asc", "-cce-aicore-jump-expand=true"], "is not a documented option"),
        (FLAGS, "a source file and -o are required"),
        (["-shared", "-fPIC", "k.asc"], "--npu-arch=dav-3510 is required"),
        (["-shared", "--npu-arch=dav-2201", "k.asc"], "pass -shared -fPIC"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    result = bisheng("-o", "k.so", *arguments)
    assert result.returncode == 1
    assert message in result.stderr


def test_long_jumps_are_accepted(tmp_path):
    source, output = tmp_path / "k.cpp", tmp_path / "k.so"
    source.write_text("__global__ __vector__ void k() {}")
    long_jumps = ["-mllvm", "-cce-aicore-jump-expand=true"]

    bisheng("-x", "asc", *FLAGS, *long_jumps, source, "-o", output).check_returncode()

    assert output.exists()


@pytest.mark.parametrize("kernel", ["k", "::ns::k<half>", "k<Pair<T, U>, 2> ", "k\n  "])
def test_launches_are_rewritten(kernel):
    assert (
        rewrite_launches(f"else {kernel}<<<n >> 1, 0, s>>>(x);")
        == f"else ::stand_in::Launcher<{kernel}>(n >> 1, 0, s)(x);"
    )


def test_text_that_only_looks_like_a_launch_is_kept():
    source = """f('"', "k<<<1>>>()"); friend O& operator<<<>(O&, A<B<C<int>>>);"""
    assert rewrite_launches(source) == source


def test_only_kernels_see_the_architecture_macro():
    y = torch.zeros(1, device="npu")
    launch("device_arch", y, y)
    assert (library().host_arch(), y.item()) == (0, ARCH)


def test_types_that_the_chip_lacks_do_not_compile(tmp_path):
    source = tmp_path / "types.asc"
    source.write_text("""
        #include "kernel_operator.h"
        using namespace AscendC;
        void f(LocalTensor<int32_t> i, LocalTensor<double> d, LocalTensor<bfloat16_t> b) {
          Div(i, i, i, 8);
          Sqrt(d, d, 8);
          Add(b, b, b, 8);
        }
    """)

    errors = bisheng(*FLAGS, source, "-o", tmp_path / "k.so").stderr

    assert "failed: Div: unsupported type" in errors
    assert "failed: Sqrt: unsupported type" in errors
    assert ("failed: Add: unsupported type" in errors) == (CHIP == "a2")


@pytest.mark.parametrize(("kib", "fits"), [(31, True), (33, False)])
def test_a_kernel_must_fit_the_stack(kib, fits, tmp_path):
    source = tmp_path / "stack.asc"
    body = f"volatile char bytes[{kib} << 10]; bytes[i] = 0;"
    source.write_text(f"__global__ __vector__ void k(int i) {{ {body} }}")

    result = bisheng(*FLAGS, source, "-o", tmp_path / "k.so")

    assert (result.returncode == 0) == fits
    assert ("larger than 32768 bytes" in result.stderr) != fits


def test_a_kernel_for_the_other_chip_is_refused(tmp_path):
    other = 3510 if CHIP == "a2" else 2201
    source, output = tmp_path / "k.cpp", tmp_path / "k.so"
    source.write_text('#include "cases.h"\nKERNEL(idle, unused) {}')
    flags = ["-x", "asc", "-std=c++17", "-fPIC", "-shared", f"--npu-arch=dav-{other}"]
    bisheng(*flags, "-I", SOURCES, source, "-o", output).check_returncode()

    ctypes.CDLL(output).launch_idle(1, None, None, 0)

    with pytest.raises(RuntimeError, match=rf"\[launch\] built for dav-{other}"):
        torch.npu.synchronize()
