"""Helpers that the tests of every op family share."""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_sparse_ascend._core.torch_private import IS_BEFORE_2_10

ROOT = Path(__file__).resolve().parents[1]

ops = torch.ops.sparse_ascend


def wide(tensor):
    """The tensor on the CPU, in double precision."""
    return tensor.cpu().to(torch.promote_types(tensor.dtype, torch.float64))


def uniform(*shape, dtype=torch.float32, low=-1.0, high=1.0):
    sample = torch.rand(shape, dtype=torch.promote_types(dtype, torch.float64))
    return (sample * (high - low) + low).to(dtype)


def on(device, *tensors):
    """Copies that keep their strides and storage offset, unlike `to`."""

    def move(tensor):
        storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        moved = storage.to(device, copy=True)
        return moved.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return [move(tensor) for tensor in tensors]


def leaves(tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


@contextlib.contextmanager
def kernel_calls():
    """Lists the name and the output shape of each of our ops that reaches a back end."""
    calls = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            out = op(*args, **(kwargs or {}))
            if op.namespace == "sparse_ascend":
                calls.append((op._opname, out.shape))
            return out

    with Spy():
        yield calls


def simt_kernels(launches):
    return [re.match(r"simt_kernel<(?:\w+::)*(\w+)", launch.kernel)[1] for launch in launches]


def lines_per_request(launches):
    """How many 128-byte lines a warp's load or store touches, on average."""
    totals = [launch.total for launch in launches]
    return sum(t.transactions for t in totals) / sum(t.warp_requests for t in totals)


def assert_close(actual, expected, ulps=30):
    """Within `ulps` of the largest expected entry, in the precision of `actual`."""
    if actual.dtype in (torch.float16, torch.bfloat16):
        ulps = min(ulps, 4)
    expected = wide(torch.as_tensor(expected))
    scale = expected.abs().max().item() if expected.numel() else 0
    tolerance = ulps * torch.finfo(actual.dtype).eps * scale
    torch.testing.assert_close(wide(actual), expected, rtol=0, atol=tolerance)


def saved(thing, **options):
    file = io.BytesIO()
    torch.save(thing, file, **options)
    file.seek(0)
    return file


def assert_compiled_once(counter):
    """For calls that differ in their sizes and their floats."""
    if IS_BEFORE_2_10 and counter.frame_count > 1:
        pytest.xfail("this torch compiles again for each float")
    assert counter.frame_count == 1


def refused_before_2_10(match):
    return (
        pytest.raises(NotImplementedError, match=match)
        if IS_BEFORE_2_10
        else contextlib.nullcontext()
    )


def message_of(exception, function, *args, **kwargs):
    with pytest.raises(exception) as caught:
        function(*args, **kwargs)
    return str(caught.value).splitlines()[0]


def opcheck(op, args, kwargs=None):
    checks = ["test_schema", "test_faketensor", "test_aot_dispatch_dynamic"]
    # torch runs this one on its own devices only.
    if tree_leaves(args)[0].device.type != "npu":
        checks.append("test_autograd_registration")
    torch.library.opcheck(op, args, kwargs, test_utils=checks)


def run_python(*arguments, cwd=ROOT, timeout=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
