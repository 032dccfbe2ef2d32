#!/usr/bin/env python3
"""Stands in for the Ascend C compiler: builds a shared library against the host model.

Like the real compiler, it compiles each source twice. Kernels come from the device pass, which
defines `__NPU_ARCH__`; all other code comes from the host pass, which does not.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

TOOLKIT = Path(__file__).resolve().parents[1]
HOST_COMPILER = shlex.split(os.environ.get("CXX", "g++"))
ARCHITECTURES = {"--npu-arch=dav-2201": 2201, "--npu-arch=dav-3510": 3510}

# Documented options that change nothing here, and those whose effect the stand-in lacks.
ACCEPTED = re.compile(r"-O[023]|-g|-fPIC|--?shared|-std=c\+\+17|--cce-auto-sync(=on|=off)?")
NOT_MODELLED = re.compile(
    r"-c|-dc|-lib|-help|--cce-build-static-lib|--sanitizer|--run-mode=sim|--enable-simt"
    r"|--npu-soc=.*|--cce-auto-sync-log=.*|--cce-disable-(asc|vf-stack)-reserved-ubuf"
)
BACK_END_OPTION = "-cce-aicore-jump-expand=true"

COMPILE_FLAGS = [
    *("-std=c++17", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique"),
    *("-fno-math-errno", "-fno-trapping-math"),  # lets Sqrt and Max vectorise
    *("-Werror=narrowing", "-Werror=return-type"),  # GCC only warns; bisheng is a clang
]

# A core's stack is 32 KiB. The host's frames are only an estimate of the chip's.
DEVICE_FLAGS = ["-O3", "-Werror=frame-larger-than=32768"]

# ThreadSanitizer's instrumentation reports each load and store. The model's hooks take the calls.
INSTRUMENT = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-fno-plt"]
ACCESS_SIZES = (1, 2, 4, 8, 16, "_range")
HOOKS = ["init", *(f"{access}{size}" for access in ("read", "write") for size in ACCESS_SIZES)]

# Literals are matched only so that their contents are skipped.
LITERAL_OR_LAUNCH = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|(?<!operator)<<<""")
CUBE_KERNEL = re.compile(r"\b__cube__\b([^{;]*\{)")
SIMT_FUNCTION = re.compile(
    r"\b__simt_vf__\b(?:([^{;]*?)__bounds_begin__(.*?)__bounds_end__)?([^{;]*)([{;])", re.DOTALL
)
UB_VARIABLE = re.compile(r"(\bextern\s+)?\b__ubuf__\s+(\w[^;*&()=]*?)\b(\w+)\s*(\[[^;=]*\])?\s*;")
NAME_BACKWARDS = re.compile(r"\s*\w+(?:::\w+)*(?:::)?")


class UsageError(Exception):
    pass


@dataclass
class Job:
    arch: int = 0
    output: str = ""
    sources: list[str] = field(default_factory=list)
    preprocessor_flags: list[str] = field(default_factory=list)
    linker_flags: list[str] = field(default_factory=list)


def parse(arguments: list[str]) -> Job:
    job = Job()
    any_suffix = False
    remaining = iter(arguments)
    for argument in remaining:
        if argument in ARCHITECTURES:
            job.arch = ARCHITECTURES[argument]
        elif NOT_MODELLED.fullmatch(argument):
            raise UsageError(f"the stand-in does not model {argument}")
        elif ACCEPTED.fullmatch(argument):
            pass
        elif argument == "-mllvm":
            if next(remaining, "") != BACK_END_OPTION:
                raise UsageError(f"the only documented value of -mllvm is {BACK_END_OPTION}")
        elif argument[:2] in ("-I", "-D", "-L", "-l", "-o", "-x"):
            option, value = argument[:2], argument[2:] or next(remaining, "")
            if not value:
                raise UsageError(f"{option} needs a value")
            if option == "-o":
                job.output = value
            elif option == "-x":
                if value != "asc":
                    raise UsageError(f"the stand-in compiles only -x asc, not -x {value}")
                any_suffix = True
            else:
                flags = job.preprocessor_flags if option in ("-I", "-D") else job.linker_flags
                flags.append(option + value)
        elif argument.startswith("-"):
            raise UsageError(f"{argument} is not a documented option for these chips")
        elif any_suffix or argument.endswith(".asc"):
            job.sources.append(argument)
        else:
            raise UsageError(f"{argument} is not an .asc file; put -x asc before it")

    if not job.arch:
        raise UsageError(f"one of {' and '.join(ARCHITECTURES)} is required")
    if not job.sources or not job.output:
        raise UsageError("a source file and -o are required")
    if "-fPIC" not in arguments or not {"-shared", "--shared"} & set(arguments):
        raise UsageError("the stand-in builds only shared libraries: pass -shared -fPIC")
    return job


def kernel_start(source: str, end: int) -> int:
    """Where the kernel's name starts, given where its name and template arguments end."""
    start = len(source[:end].rstrip())
    depth = 0
    while depth > 0 or source[start - 1] == ">":
        start -= 1
        depth += {">": 1, "<": -1}.get(source[start], 0)
    name = NAME_BACKWARDS.match(source[:start][::-1])
    if name is None:
        raise UsageError("<<< does not follow the name of a kernel")
    return start - name.end()


def rewrite_launches(source: str) -> str:
    """Turns `kernel<<<config>>>` into `Launcher<kernel>(config)`, keeping the line numbers."""
    pieces = []
    done = 0
    for match in LITERAL_OR_LAUNCH.finditer(source):
        if match[0] != "<<<":
            continue
        start = kernel_start(source, match.start())
        close = re.compile(r">>>(?=\s*\()").search(source, match.end())
        if close is None:
            raise UsageError("<<< is not closed by >>> and an argument list")
        kernel, config = source[start : match.start()], source[match.end() : close.start()]
        pieces += [source[done:start], f"::stand_in::Launcher<{kernel}>({config})"]
        done = close.end()
    return "".join(pieces) + source[done:]


def rewrite_simt(source: str) -> str:
    """Has SIMT functions report their launch bounds, and UB variables live in the model's UB."""

    def function(match: re.Match[str]) -> str:
        before, bounds, after, end = match.groups("")
        return before + after + end + f"::stand_in::enter_simt_function({bounds});" * (end == "{")

    def variable(match: re.Match[str]) -> str:
        is_dynamic, element, name, shape = match.groups("")
        place = "dynamic_ub()" if is_dynamic else f"static_ub(&{name}_key, sizeof({name}_type))"
        return (
            f"using {name}_type = {element}{shape}; static char {name}_key; "
            f"auto& {name} = *static_cast<{name}_type*>(::stand_in::{place});"
        )

    source = UB_VARIABLE.sub(variable, SIMT_FUNCTION.sub(function, source))
    return source.replace("__ubuf__", "")


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def compile_pass(job: Job, source: str, stem: Path, flags: list[str]) -> Path:
    preprocessed, compiled = stem.with_suffix(".ii"), stem.with_suffix(".o")
    compiler = [*HOST_COMPILER, *COMPILE_FLAGS, *flags]
    unit = f"{Path(job.output).resolve()}:{source}"
    run(
        *(*compiler, *job.preprocessor_flags, f"-I{TOOLKIT}/include"),
        *(f"-DSTAND_IN_ARCH={job.arch}", f'-DSTAND_IN_UNIT="{unit}"'),
        *("-include", "model/builtins.h", "-E", "-x", "c++", source, "-o", preprocessed),
    )
    text = CUBE_KERNEL.sub(r"\1 ::stand_in::enter_cube_kernel();", preprocessed.read_text("utf-8"))
    if job.arch == 3510 and "__simt_vf__" in text:
        text = rewrite_simt(text)
        compiler += INSTRUMENT if stem.name == "device" else []
    preprocessed.write_text(rewrite_launches(text), "utf-8")
    run(*compiler, "-c", preprocessed, "-o", compiled)
    return compiled


def build(job: Job, scratch: Path) -> None:
    objects = []
    for index, source in enumerate(job.sources):
        unit = scratch / str(index)
        unit.mkdir()
        flags = [*DEVICE_FLAGS, f"-D__NPU_ARCH__={job.arch}"]
        device = compile_pass(job, source, unit / "device", flags)
        host = compile_pass(job, source, unit / "host", ["-O0"])
        # Both passes define the same symbols. Make the device's private, inline functions included.
        private = unit / "private.o"
        run(
            *HOST_COMPILER, "-r", "-nostdlib", "-Wl,--force-group-allocation", device, "-o", private
        )
        hooks = [f"--redefine-sym=__tsan_{hook}=stand_in_{hook}" for hook in HOOKS]
        run("objcopy", "--wildcard", "--localize-symbol=*", *hooks, private)
        objects += [private, host]
    run(
        *(*HOST_COMPILER, "-shared", *objects, *job.linker_flags),
        *(f"-L{TOOLKIT}/lib64", "-lascendcl", "-o", job.output),
    )


def main() -> None:
    try:
        with tempfile.TemporaryDirectory(prefix="bisheng") as scratch:
            build(parse(sys.argv[1:]), Path(scratch))
    except UsageError as error:
        sys.exit(f"bisheng: error: {error}")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
