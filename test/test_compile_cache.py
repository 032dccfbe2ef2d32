"""torch.compile's disk cache serves a second run, but never after the package has changed."""

import shutil
from pathlib import Path

import pytest
from support import run_python

import torch_sparse_ascend

SCRIPT = """
import torch, torch_sparse_ascend
from torch._dynamo.utils import counters
torch.compiler.config.cache_key_tag = "the user's"
a, b = torch.eye(2), torch.ones(2, requires_grad=True)
torch.compile(lambda b: torch.ops.sparse_ascend.trmm(a, b, upper=True).sum())(b).backward()
assert torch.compiler.config.cache_key_tag.startswith("the user's")
print(b.grad.tolist(), counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.only("cpu")
def test_an_upgrade_does_not_get_the_old_derivatives(tmp_path):
    package = tmp_path / "torch_sparse_ascend"
    shutil.copytree(Path(torch_sparse_ascend.__file__).parent, package)

    def gradient_and_hits():
        settings = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
        run = run_python("-c", SCRIPT, cwd=tmp_path, TORCHINDUCTOR_AUTOGRAD_CACHE="1", **settings)
        assert run.returncode == 0, run.stderr
        return run.stdout.strip()

    assert gradient_and_hits() == "[1.0, 1.0] 0"
    assert gradient_and_hits() == "[1.0, 1.0] 1"
    rules = package / "_core/autograd.py"
    rules.write_text(
        rules.read_text().replace("grad, needed_by_name(", "3 * grad, needed_by_name(")
    )
    assert gradient_and_hits() == "[3.0, 3.0] 0"
