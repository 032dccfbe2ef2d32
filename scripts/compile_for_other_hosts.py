"""Compiles the C++ for aarch64, and with the oldest supported GCC, by setup.py's rules.

Usage, from the repository's root: test/with_npu a2 python -m scripts.compile_for_other_hosts
"""

import dataclasses
import os
import platform
import subprocess
from collections.abc import Callable
from pathlib import Path

import ninja

import setup


def write_aarch64(writer: ninja.Writer) -> list[str]:
    """File by file, so that none comes to rely on what another includes."""
    return [
        setup.compile_together(writer, f"{unit}/{file.relative_to(setup.ROOT)}", [file], flags)
        for unit, files, flags in setup.cpu_units("aarch64")
        for file in files
    ]


def write_oldest_gcc(writer: ninja.Writer) -> list[str]:
    objects = [
        setup.compile_together(writer, *unit) for unit in setup.cpu_units(platform.machine())
    ]
    toolchain = setup.find_ascend_toolchain()
    for arch in sorted({chip.arch for chip in setup.CHIPS.values()}):
        objects.append(setup.compile_launches(writer, dataclasses.replace(toolchain, arch=arch)))
    return objects


def compile_with(compiler: str, write_objects: Callable[[ninja.Writer], list[str]]) -> None:
    # The objects are never run, and optimising them takes most of a build's time.
    os.environ.update(CXX=compiler, CXXFLAGS="-O0 -Werror")
    folder = setup.ROOT / "build" / f"{compiler}-torch-{setup.torch.__version__}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "build.ninja", "w") as file:
        writer = ninja.Writer(file)
        setup.write_host_rules(writer)
        objects = write_objects(writer)
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run([Path(ninja.BIN_DIR, "ninja"), "-j", jobs, *objects], cwd=folder, check=True)


compile_with(f"g++-{setup.OLDEST_GCC}", write_oldest_gcc)
compile_with("aarch64-linux-gnu-g++", write_aarch64)
