"""Builds the CPU library always, and those for Ascend and CUDA where torch can use them.

The options are environment variables: see docs/using/install.md.
"""

import ctypes
import hashlib
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import ninja
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Otherwise torch imports torch_npu, which fails wherever CANN is missing.
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
if importlib.util.find_spec("torch") is None:
    # pip's isolated build hides the user's packages.
    sys.path.append(sysconfig.get_path("platlib"))
try:
    import torch
except ImportError:
    sys.exit(
        "torch_sparse_ascend is built against the torch that will run it, and none is visible. "
        "Install torch, setuptools and ninja, then install again with --no-build-isolation."
    )

ROOT = Path(__file__).resolve().parent
PACKAGE = "torch_sparse_ascend"
TORCH = Path(torch.__file__).parent
CUDA_MAJOR = (torch.version.cuda or "").partition(".")[0]
SIMT_KERNELS = "csrc/simt/*/kernels/*.cu"
SIMT_LAUNCHES = "csrc/simt/*/*.cpp"
FAMILIES = ("banded", "sparse", "triangular")
OLDEST_TORCH, OLDEST_GCC = "2.7.1", "11"

# In link order: an inline function that several objects share is taken from the first, so the
# first must run on every CPU.
INSTRUCTION_SETS = {
    "x86_64": {
        "DEFAULT": "",
        "AVX2": "-mavx2 -mfma -mf16c -mprfchw",
        "AVX512": "-mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mf16c -mprfchw",
    },
    # GCC's early scheduling, which is off on x86, hoists loads until register tiles spill.
    "aarch64": {"DEFAULT": "-fno-schedule-insns"},
}


@dataclass(frozen=True)
class Chip:
    arch: int
    soc_pattern: str
    oldest_cann: str


# A bare "Ascend910B" is a first-generation 910, not an Atlas A2.
CHIPS = {
    "a2": Chip(2201, "Ascend910B[0-9].*", "9.0"),
    "a3": Chip(2201, "Ascend910_93.*", "9.0"),
    "950": Chip(3510, "Ascend950.*", "9.1"),
}


@dataclass(frozen=True)
class AscendToolchain:
    torch_npu: Path
    cann: Path
    bisheng: str
    arch: int

    @property
    def has_simt(self) -> bool:
        return self.arch == CHIPS["950"].arch


def is_older(found: str, oldest: str) -> bool:
    """Only the leading numbers count, so that 2.7.1+cpu and 9.0.RC1 are 2.7.1 and 9.0."""

    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.match(r"\d+(\.\d+)*", version)[0].split(".")]

    return numbers(found) < numbers(oldest)


def check_torch() -> None:
    if is_older(torch.__version__, OLDEST_TORCH):
        sys.exit(f"{PACKAGE} needs torch {OLDEST_TORCH} or later, but found {torch.__version__}.")


def host_compiler() -> str:
    return os.environ.get("CXX", "c++")


def check_host_compiler() -> None:
    # Compilers that imitate GCC, such as clang, do not answer this option with a version.
    command = f"{host_compiler()} -dumpfullversion"
    status, version = subprocess.getstatusoutput(command)
    if status != 0 or is_older(version, OLDEST_GCC):
        sys.exit(
            f"{PACKAGE} needs GCC {OLDEST_GCC} or later, but `{command}` says: {version}\n"
            "Install a newer g++, and name it in CXX."
        )


def stop_npu_build(reason: str) -> NoReturn:
    sys.exit(
        f"torch_npu is installed, but the NPU kernels cannot be built: {reason}. "
        "To build for the CPU alone, set TSA_CPU_ONLY=1."
    )


def detect_chip(cann: Path) -> str:
    advice = f"set TSA_NPU_CHIP to one of {', '.join(CHIPS)}"
    try:
        get_soc_name = ctypes.CDLL(str(cann / "lib64/libascendcl.so")).aclrtGetSocName
    except OSError as error:
        stop_npu_build(f"the chip cannot be detected ({error}); {advice}")
    get_soc_name.restype = ctypes.c_char_p
    soc = (get_soc_name() or b"").decode()
    for name, chip in CHIPS.items():
        if re.fullmatch(chip.soc_pattern, soc):
            return name
    stop_npu_build(f"found {soc or 'no chip'}, not an Atlas A2, A3 or Ascend 950; {advice}")


def check_cann(cann: Path, chip: str) -> None:
    records = [cann / "compiler/version.info", *cann.glob("*-linux/ascend_toolkit_install.info")]
    text = "\n".join(record.read_text() for record in records if record.exists())
    # A toolkit that keeps its version elsewhere is newer than any that we know, so it may try.
    version, oldest = re.search(r"(?im)^version=(\d\S*)", text), CHIPS[chip].oldest_cann
    if version and is_older(version[1], oldest):
        stop_npu_build(f"the {chip} needs CANN {oldest} or later, but {cann} has {version[1]}")


def find_ascend_toolchain() -> AscendToolchain | None:
    torch_npu = importlib.util.find_spec("torch_npu")
    if torch_npu is None or os.environ.get("TSA_CPU_ONLY") == "1":
        return None
    if not os.environ.get("ASCEND_HOME_PATH"):
        stop_npu_build("ASCEND_HOME_PATH is not set; source the CANN toolkit's set_env.sh")
    cann = Path(os.environ["ASCEND_HOME_PATH"])
    bisheng = shutil.which("bisheng")
    if bisheng is None:
        stop_npu_build("bisheng is not on PATH; source the CANN toolkit's set_env.sh")
    chip = os.environ.get("TSA_NPU_CHIP", "").lower() or detect_chip(cann)
    if chip not in CHIPS:
        stop_npu_build(f"TSA_NPU_CHIP is {chip!r}, not one of {', '.join(CHIPS)}")
    check_cann(cann, chip)
    return AscendToolchain(Path(torch_npu.origin).parent, cann, bisheng, CHIPS[chip].arch)


def find_nvcc() -> str | None:
    if torch.version.cuda is None or os.environ.get("TSA_CPU_ONLY") == "1":
        return None
    home = os.environ.get("CUDA_HOME")
    folders = [home and f"{home}/bin", os.environ.get("PATH"), "/usr/local/cuda/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(filter(None, folders)))
    if nvcc is None:
        return None
    version = subprocess.check_output([nvcc, "--version"], text=True)
    if f"release {CUDA_MAJOR}." not in version:
        sys.exit(
            f"torch has CUDA {torch.version.cuda}, but {nvcc} is not of CUDA {CUDA_MAJOR}. Set "
            "CUDA_HOME to a toolkit that is or, to build for the CPU alone, TSA_CPU_ONLY=1."
        )
    return nvcc


def quote(*words: object) -> str:
    return ninja.escape(shlex.join(map(str, words)))


def sources(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in ROOT.glob(pattern))


def sources_for_arch(folder: str, extension: str, arch: int) -> list[Path]:
    """Leaves out the `dav-*` folders of other architectures."""
    return [
        file
        for file in sources(f"{folder}/**/*.{extension}")
        if file.parent.name == f"dav-{arch}" or not file.parent.name.startswith("dav-")
    ]


def write_host_rules(writer: ninja.Writer) -> None:
    compiler = host_compiler()
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    includes = quote("-I", ROOT, "-isystem", TORCH / "include")
    writer.rule(
        "compile",
        f"{compiler} -std=c++20 -O3 -DNDEBUG -fPIC -fopenmp -fvisibility=hidden "
        # GCC 12 finds its own AVX-512 intrinsics uninitialised, and notes each wide vector passed.
        "-Wall -Wno-maybe-uninitialized -Wno-uninitialized -Wno-psabi "
        f"-fno-math-errno {abi} {includes} $flags {os.environ.get('CXXFLAGS', '')} "
        "-MMD -MF $out.d -c $in -o $out",
        description="compile $out",
        depfile="$out.d",
        deps="gcc",
    )
    writer.rule(
        "link",
        f"{compiler} -shared -fopenmp $in -o $out {quote('-L', TORCH / 'lib')} -ltorch_cpu -lc10 "
        f"$flags -Wl,--no-undefined,--allow-shlib-undefined {os.environ.get('LDFLAGS', '')}",
        description="link $out",
    )


def compile_together(writer: ninja.Writer, unit: str, files: list[Path], flags: str = "") -> str:
    """Compiles the files as one unit, since reading torch's headers takes most of a file's time."""
    includes = quote(*(word for file in files[:-1] for word in ("-include", file)))
    variables = {"flags": f"{flags} {includes}"}
    return writer.build(f"{unit}.o", "compile", str(files[-1]), variables=variables)[0]


def cpu_units(machine: str) -> Iterator[tuple[str, list[Path], str]]:
    """The name, the files and the flags of each unit of the CPU library, in link order."""
    kernels = sources("csrc/cpu/**/kernels/*.cpp")
    glue = [file for file in sources("csrc/cpu/**/*.cpp") if file not in kernels]
    yield "core", sources(*(f"csrc/{part}/*.cpp" for part in ("core", *FAMILIES))) + glue, ""
    banded = [file for file in kernels if file.parent.parent.name == "banded"]
    others = [file for file in kernels if file not in banded]
    for name, flags in INSTRUCTION_SETS.get(machine, {"DEFAULT": ""}).items():
        flags += f" -DCPU_CAPABILITY={name} -DCPU_CAPABILITY_{name}"
        yield f"{name}/banded", banded, flags
        # Unswitching makes these kernels much longer to compile, and no faster.
        yield f"{name}/matrices", others, f"{flags} -fno-unswitch-loops"


def write_cpu(writer: ninja.Writer) -> list[str]:
    objects = [compile_together(writer, *unit) for unit in cpu_units(platform.machine())]
    return writer.build("_cpu.so", "link", objects, variables={"flags": "-Wl,-soname,_cpu.so"})


def compile_launches(writer: ninja.Writer, toolchain: AscendToolchain) -> str:
    folder, headers = f"dav-{toolchain.arch}", toolchain.torch_npu / "include"
    socs = "|".join(chip.soc_pattern for chip in CHIPS.values() if chip.arch == toolchain.arch)
    flags = quote(
        *("-isystem", headers, "-isystem", headers / "third_party/acl/inc"),
        *(f"-DTSA_NPU_ARCH={toolchain.arch}", f'-DTSA_NPU_SOCS="{socs}"'),
    )
    simt = [SIMT_LAUNCHES] * toolchain.has_simt
    files = sources_for_arch("csrc/npu", "cpp", toolchain.arch) + sources(*simt)
    return compile_together(writer, f"{folder}/launches", files, flags)


def write_npu(writer: ninja.Writer, toolchain: AscendToolchain) -> list[str]:
    folder = f"dav-{toolchain.arch}"
    writer.rule(
        "bisheng",
        f"{quote(toolchain.bisheng)} -x asc -O3 -std=c++17 -fPIC -shared --npu-arch={folder} "
        # Without this, a jump across a large kernel may be out of range.
        "-mllvm -cce-aicore-jump-expand=true "
        f"{quote('-I', ROOT)} {os.environ.get('ASCFLAGS', '')} $in -o $out",
        description="bisheng $out",
    )
    headers = sources("ascend_kernels/**/*.h", "csrc/portable/*.h", "csrc/simt/**/kernels/*.h")
    simt = [SIMT_KERNELS] * toolchain.has_simt
    files = sources_for_arch("ascend_kernels", "asc", toolchain.arch) + sources(*simt)
    kernels = writer.build(
        f"{folder}/lib_ascend_kernels.so",
        "bisheng",
        [str(path) for path in files],
        implicit=[toolchain.bisheng, *map(str, headers)],
    )
    link_flags = quote(
        *("-L", folder, "-l_ascend_kernels", "-Wl,-rpath,$ORIGIN"),
        *("-L", toolchain.torch_npu / "lib", "-ltorch_npu"),
        *("-L", toolchain.cann / "lib64", "-lascendcl"),
    )
    return kernels + writer.build(
        f"{folder}/_npu.so",
        "link",
        [compile_launches(writer, toolchain), "_cpu.so"],
        implicit=kernels,
        variables={"flags": link_flags},
    )


def cuda_targets() -> list[str]:
    """Those of TORCH_CUDA_ARCH_LIST or of the visible GPUs, or else code that any GPU compiles."""
    if os.environ.get("TORCH_CUDA_ARCH_LIST") or torch.cuda.device_count() > 0:
        from torch.utils.cpp_extension import _get_cuda_arch_flags

        return _get_cuda_arch_flags()
    return ["-arch=compute_75"]


def write_cuda(writer: ninja.Writer, nvcc: str) -> list[str]:
    flags = quote("-std=c++17", "-O3", "-Xcompiler=-fPIC", *cuda_targets(), "-I", ROOT)
    writer.rule(
        "nvcc",
        f"{quote(nvcc)} {flags} -MMD -MF $out.d -c $in -o $out",
        description="nvcc $out",
        depfile="$out.d",
        deps="gcc",
    )
    objects = []
    for source in sources(SIMT_KERNELS):
        objects += writer.build(f"cuda/{source.parts[-3]}/{source.stem}.o", "nvcc", str(source))

    # nvcc knows its toolkit's folders. cuBLAS may instead be only in the wheels beside torch.
    dry_run = [nvcc, "--dryrun", "-c", sources(SIMT_KERNELS)[0]]
    steps = subprocess.check_output(dry_run, stderr=subprocess.STDOUT, text=True)
    toolkit = " ".join(re.findall(r"^#\$ (?:INCLUDES|LIBRARIES)=(.*)", steps, re.MULTILINE))
    wheels = sorted(TORCH.parent.glob("nvidia/*/"))
    folders = quote(
        *shlex.split(toolkit),
        *(f"-idirafter{wheel}/include" for wheel in wheels),
        *(f"-L{wheel}/lib" for wheel in wheels),
    )
    files = sources(SIMT_LAUNCHES, "csrc/cuda/**/*.cpp")
    objects.append(compile_together(writer, "cuda/launches", files, folders))
    libraries = f"-ltorch_cuda -lc10_cuda -l:libcudart.so.{CUDA_MAJOR} -l:libcublas.so.{CUDA_MAJOR}"
    return writer.build(
        "cuda/_cuda.so",
        "link",
        [*objects, "_cpu.so"],
        variables={"flags": f"{folders} {libraries}"},
    )


class BuildWithNinja(build_ext):
    """torch's own BuildExtension cannot give one source file several sets of flags."""

    def run(self) -> None:
        check_host_compiler()
        toolchain = find_ascend_toolchain()
        # torch works with one kind of accelerator at a time.
        nvcc = None if toolchain else find_nvcc()
        # One folder per torch, whose headers ninja does not track.
        folder = ROOT / "build" / f"torch-{torch.__version__}"
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "build.ninja", "w") as file:
            writer = ninja.Writer(file)
            write_host_rules(writer)
            libraries = write_cpu(writer) + (write_npu(writer, toolchain) if toolchain else [])
            libraries += write_cuda(writer, nvcc) if nvcc else []
        jobs = os.environ.get("MAX_JOBS", str(len(os.sched_getaffinity(0))))
        if subprocess.run([Path(ninja.BIN_DIR, "ninja"), "-j", jobs], cwd=folder).returncode != 0:
            sys.exit("torch_sparse_ascend did not compile: the compiler's message is above.")

        package = (ROOT if self.inplace else Path(self.build_lib)) / PACKAGE
        package.mkdir(parents=True, exist_ok=True)
        # Unlink rather than overwrite: a running process may have the old files mapped.
        for stale in package.glob("*.so"):
            stale.unlink()
        for library in libraries:
            shutil.copy2(folder / library, package)
        contents = b"".join((folder / library).read_bytes() for library in libraries)
        build = {
            "digest": hashlib.sha256(contents).hexdigest(),
            "torch": torch.__version__,
            "npu_arch": toolchain and toolchain.arch,
            "cuda": bool(nvcc),
        }
        (package / "_build.json").write_text(json.dumps(build))


if __name__ == "__main__":
    check_torch()
    setup(
        # Marks the wheel as platform-specific; BuildWithNinja knows the sources.
        ext_modules=[Extension(f"{PACKAGE}._cpu", sources=[])],
        cmdclass={"build_ext": BuildWithNinja},
        install_requires=["torch=={}.{}.*".format(*torch.__version__.split("."))],
    )
