"""Times a first build of the CPU library. Exits with 1 if it has grown past its budget.

Processor time is given in seconds, and over that of reading torch's headers once, which makes the
budget hold on any machine.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

# isort: split
import torch

ROOT = Path(__file__).resolve().parents[1]


def processor_time(*command: str | Path, cwd: str) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run(command, cwd=cwd, env=os.environ | {"TSA_CPU_ONLY": "1"}, check=True)
    return used() - before


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("setup.py", "pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, folder)
        for name in ("csrc", "torch_sparse_ascend"):
            shutil.copytree(ROOT / name, Path(folder, name))
        build = processor_time(sys.executable, "setup.py", "-q", "build_ext", cwd=folder)
        include = Path(torch.__file__).with_name("include")
        read = (
            os.environ.get("CXX", "c++"),
            "-std=c++20",
            "-fsyntax-only",
            "-w",
            "-I",
            include,
            "-xc++",
        )
        headers = min(processor_time(*read, include / "ATen/ATen.h", cwd=folder) for _ in range(5))
    print(f"{harness.describe_machine()}: {build:.0f} s of processor time")
    targets = harness.Targets()
    targets.at_most("the build over reading ATen.h", build / headers, 42)
    targets.finish()


if __name__ == "__main__":
    main()
