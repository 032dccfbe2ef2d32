"""Importing the package leaves the rest of the process alone, whatever torch has dropped."""

import pytest
from support import run_python

pytestmark = pytest.mark.only("cpu")

SOLVE = """
import torch, torch_sparse_ascend as tsa
def solve(b): return tsa.solve_banded([0, 2, 0], b)
b = torch.ones(3)
assert solve(b).tolist() == [0.5] * 3
"""


def test_the_import_installs_no_hook_and_changes_no_setting():
    script = """
import sys, torch
def state():
    heavy = [name in sys.modules for name in ("torch._dynamo", "torch.distributed.tensor")]
    return sys.meta_path[:], sys.path_hooks[:], torch.compiler.config.cache_key_tag, heavy
before = state()
import torch_sparse_ascend
assert state() == before, (before, state())
assert torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(1)).item() == 2
assert torch.compiler.config.cache_key_tag == before[2]
"""
    run = run_python("-c", script)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    "name, use, feature",
    [
        ("_C._ExcludeDispatchKeyGuard", "torch.autocast('cpu')(solve)(b)", "autocast"),
        ("autograd.function._SingleLevelFunction", "solve(b.requires_grad_())", "derivatives"),
        (
            "autograd.forward_ad._set_fwd_grad_enabled",
            "ad = torch.autograd.forward_ad; ad.enter_dual_level(); solve(ad.make_dual(b, b))",
            "forward mode",
        ),
        (
            "_functorch.utils.enable_single_level_autograd_function",
            "torch.func.grad(lambda b: solve(b).sum())(b)",
            "torch.func",
        ),
    ],
)
def test_a_dropped_private_name_costs_only_its_feature(name, use, feature):
    # torch's own code still needs the name, so it is gone only while the package is imported.
    hide = f"import torch; kept = torch.{name}; del torch.{name}"
    run = run_python("-c", f"{hide}{SOLVE}print('solved'); torch.{name} = kept; {use}")
    assert run.stdout == "solved\n", run.stderr
    assert (
        f"NotImplementedError: torch_sparse_ascend needs torch.{name} for {feature}" in run.stderr
    )


def test_the_import_survives_without_pytree_registration():
    run = run_python("-c", f"import torch; del torch.utils._pytree.register_pytree_node{SOLVE}")
    assert run.returncode == 0, run.stderr
