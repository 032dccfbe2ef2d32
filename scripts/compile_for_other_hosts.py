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


def plan_aarch64(plan: ninja.Writer) -> list[str]:
    """File by file, so that none comes to rely on what another includes."""
    return [
        setup.compile_together(plan, f"{unit}/{file.parent.name}/{file.stem}", [file], flags)
        for unit, files, flags in setup.core_units("aarch64")
        for file in files
    ]


def plan_oldest_gcc(plan: ninja.Writer) -> list[str]:
    objects = [setup.compile_together(plan, *unit) for unit in setup.core_units(platform.machine())]
    toolchain = setup.find_ascend_toolchain()
    for arch in sorted({chip.arch for chip in setup.CHIPS.values()}):
        objects.append(setup.compile_launches(plan, dataclasses.replace(toolchain, arch=arch)))
    return objects


def compile_with(compiler: str, plan_objects: Callable[[ninja.Writer], list[str]]) -> None:
    # The objects are never run, and optimising them takes most of a build's time.
    os.environ.update(CXX=compiler, CXXFLAGS="-O0 -Werror")
    folder = setup.ROOT / "build" / f"{compiler}-torch-{setup.torch.__version__}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "build.ninja", "w") as file:
        plan = ninja.Writer(file)
        setup.write_host_rules(plan)
        objects = plan_objects(plan)
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run([Path(ninja.BIN_DIR, "ninja"), "-j", jobs, *objects], cwd=folder, check=True)


compile_with(f"g++-{setup.OLDEST_GCC}", plan_oldest_gcc)
compile_with("aarch64-linux-gnu-g++", plan_aarch64)
