"""Runs the value tests again with each lesser CPU instruction set forced."""

import pytest
import torch
from support import ops, run_python

pytestmark = pytest.mark.only("cpu")

ALL = ["DEFAULT", "AVX2", "AVX512"]
LESSER = ALL[: ALL.index(ops._cpu_instruction_set())]


def test_follows_torch():
    capability = torch.backends.cpu.get_cpu_capability()
    assert ops._cpu_instruction_set() == (capability if capability in ALL else "DEFAULT")


@pytest.mark.parametrize("name", LESSER)
def test_forced(name):
    check = f"import support; assert support.ops._cpu_instruction_set() == {name!r}"
    script = f"import pytest, sys; code = pytest.main(sys.argv[1:]); {check}; sys.exit(code)"
    selection = "_values or _accuracy or match_dense"
    run = run_python("-c", script, "-q", "-k", selection, ATEN_CPU_CAPABILITY=name.lower())
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr
