"""Checks with clang that every Ascend kernel keeps GM, UB and its own locals apart.

bisheng refuses a pointer to one memory in place of another. The host model is built by g++, which
has no address spaces and so cannot. This needs neither torch nor a build.

Usage: python3 scripts/check_address_spaces.py    ($CLANG names the compiler)
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STAND_IN = ROOT / "test/stand_in"

# Not imported through its package, which needs torch.
sys.path.insert(0, str(STAND_IN))
from bisheng import SIMT_FUNCTION, UB_VARIABLE, rewrite_launches  # noqa: E402

A2, ASCEND_950 = 2201, 3510
CLANG = shlex.split(os.environ.get("CLANG", "clang"))
# Without this extension, clang 14 has no _Float16 on x86.
HALF_FLAGS = ["-mavx512fp16"] if platform.machine() == "x86_64" else []

VECTOR_KERNEL = """
    #include "ascend_kernels/common/kernel.h"
    __global__ __vector__ void kernel(GM_ADDR data) {
      AscendC::GlobalTensor<float> tensor;
      float local[8];
      %s;
    }
"""
SIMT_KERNEL = """
    #include "csrc/simt/kernels/common.h"
    using namespace tsa::simt;
    struct Arguments {
      static constexpr int kThreads = kWarp;
      uint64_t address;
    };
    template <class T>
    struct Body : Kernel<Arguments, T> {
      static TSA_KERNEL_FN void run(TSA_ARGUMENT Arguments& args, TSA_SHARED T* shared) { %s; }
    };
    void start(Arguments args, Grid grid) { launch<Body<float>>(args, grid); }
"""

# Each has a right statement and a wrong one, which differ only in an address space.
CONTROLS = [
    (A2, VECTOR_KERNEL, "__gm__ uint8_t* p = data", "uint8_t* p = data"),
    (
        A2,
        VECTOR_KERNEL,
        "tensor.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(data))",
        "tensor.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(local))",
    ),
    (
        ASCEND_950,
        SIMT_KERNEL,
        "TSA_GLOBAL T* p = array_at<T>(args.address)",
        "TSA_SHARED T* p = array_at<T>(args.address)",
    ),
    (ASCEND_950, SIMT_KERNEL, "TSA_SHARED T* p = shared", "T* p = shared"),
    (ASCEND_950, SIMT_KERNEL, "TSA_ARGUMENT Arguments& a = args", "const Arguments& a = args"),
]


def kernel_sources(arch: int) -> list[Path]:
    """Those that setup.py gives to bisheng."""
    patterns = ["ascend_kernels/*/*.asc", f"ascend_kernels/*/dav-{arch}/*.asc"]
    if arch == ASCEND_950:
        patterns.append("csrc/simt/*/kernels/*.cu")
    return sorted(path for pattern in patterns for path in ROOT.glob(pattern))


def clang(source: str, *flags: str) -> subprocess.CompletedProcess[str]:
    command = [*CLANG, "-x", "c++", "-std=c++17", "-w", *HALF_FLAGS, *flags, "-"]
    return subprocess.run(command, input=source, capture_output=True, encoding="utf-8")


def errors_in(source: str, arch: int) -> str:
    """The errors of the device pass, or nothing if it compiles."""
    result = clang(
        source,
        *("-E", f"-I{ROOT}", f"-I{STAND_IN}/include", "-include", "model/builtins.h"),
        *(f"-D__NPU_ARCH__={arch}", f"-DSTAND_IN_ARCH={arch}", '-DSTAND_IN_UNIT=""'),
        "-DSTAND_IN_ADDRESS_SPACES",
    )
    if result.returncode == 0:
        text = SIMT_FUNCTION.sub(r"\1\3\4", rewrite_launches(result.stdout))
        # clang lets no variable on the stack have an address space.
        text = UB_VARIABLE.sub(lambda match: match[0] if match[1] else f"static {match[0]}", text)
        qualifiers = "-D__ubuf__=__attribute__((address_space(2)))", "-D__cube__="
        result = clang(text, "-fsyntax-only", *qualifiers)
    if result.returncode == 0:
        return ""
    return result.stderr or f"clang ended with status {result.returncode}"


def check_controls() -> None:
    for arch, kernel, right, wrong in CONTROLS:
        if errors := errors_in(kernel % right, arch):
            sys.exit(f"{errors}\nThe check is broken: it refuses `{right}`.")
        if not errors_in(kernel % wrong, arch):
            sys.exit(f"The check is broken: it accepts `{wrong}`.")
    print(f"{len(CONTROLS)} wrong kernels are refused, and accepted once put right")


def check_kernels(arch: int) -> bool:
    sources = kernel_sources(arch)
    passed = 0
    for path in sources:
        if errors := errors_in(f'#include "{path}"', arch):
            print(f"{path.relative_to(ROOT)}, for dav-{arch}:\n{errors}", file=sys.stderr)
        else:
            passed += 1
    print(f"dav-{arch}: {passed} of {len(sources)} sources compile")
    return 0 < passed == len(sources)


def main() -> None:
    if shutil.which(CLANG[0]) is None:
        sys.exit(f"{CLANG[0]} was not found: install clang 14 or later, or name it in CLANG.")
    check_controls()
    results = [check_kernels(arch) for arch in (A2, ASCEND_950)]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
