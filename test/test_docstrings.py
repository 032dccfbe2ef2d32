"""Every public name has a docstring that names its arguments, with an example that runs."""

import doctest
import inspect
import re

import pytest
import torch
from support import ROOT, run_python

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("cpu")

OPERATORS = ("__call__", "__matmul__", "__add__", "__mul__")


def public_names():
    for name in tsa.__all__:
        yield name, (thing := getattr(tsa, name))
        for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
            if not member.startswith("_") or member in OPERATORS:
                yield f"{name}.{member}", value


PUBLIC = dict(public_names())
SHARDED = [name for name in PUBLIC if name.startswith("RowShardedMatrix")]


def run_example(name, **names):
    names |= {"torch": torch, "tsa": tsa}
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(PUBLIC[name]), names, name, None, 0
    )
    # Whether a result prints as 1. or as 1.0000 depends on its last bit, and so on the processor.
    checker = doctest.OutputChecker()
    compare = checker.check_output

    def plain(text):
        return re.sub(r"\s", "", re.sub(r"-(0\.)(?!\d)", r"\1", text.replace(".0000", ".")))

    checker.check_output = lambda want, got, flags: compare(plain(want), plain(got), flags)
    result = doctest.DocTestRunner(checker, optionflags=doctest.ELLIPSIS).run(example)
    assert result.attempted > 0 and result.failed == 0, name


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in SHARDED])
def test_the_example_runs(name):
    run_example(name)


def test_the_sharded_examples_run(tmp_path):
    script = f"""
import os, sys, torch.distributed as dist
sys.path.insert(0, "test")
from test_docstrings import SHARDED, run_example
dist.init_process_group("gloo", "file://{tmp_path}/store", rank=0, world_size=1)
mesh = dist.init_device_mesh("cpu", (1,))
for name in SHARDED: run_example(name, mesh=mesh)
print("done", flush=True)
os._exit(0)
"""
    run = run_python("-c", script)
    assert run.stdout == "done\n", run.stdout + run.stderr


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if callable(thing)])
def test_every_argument_is_public_and_described(name):
    for parameter in inspect.signature(PUBLIC[name]).parameters.values():
        assert not parameter.name.startswith("_")
        if parameter.name not in ("self", "args", "kwargs"):
            assert re.search(
                rf"`{parameter.name}`|\s{parameter.name}: ", inspect.getdoc(PUBLIC[name])
            )


def test_the_version_is_that_of_the_changelog_or_a_later_one():
    released = re.search(r"^## ([\d.]+)$", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert torch.torch_version.TorchVersion(tsa.__version__) >= released
