"""Compiles the CPU library for aarch64, by setup.py's rules and with the installed torch's headers.

Usage, from the repository's root: python -m scripts.compile_for_aarch64
"""

import os
import subprocess
from pathlib import Path

import ninja

import setup

# The objects are never run, and optimising them takes most of a build's time.
os.environ.update(CXX="aarch64-linux-gnu-g++", CXXFLAGS="-O0 -Werror")

folder = setup.ROOT / "build" / f"aarch64-torch-{setup.torch.__version__}"
folder.mkdir(parents=True, exist_ok=True)
with open(folder / "build.ninja", "w") as file:
    plan = ninja.Writer(file)
    setup.write_host_rules(plan)
    setup.compile_core(plan, "aarch64")
subprocess.run([Path(ninja.BIN_DIR, "ninja")], cwd=folder, check=True)
