"""Runs tests on real processes, over gloo on loopback. Four are started once, and shared."""

import contextlib
import datetime
import functools
import importlib
import inspect
import multiprocessing
import os
import tempfile
import time
import traceback
from multiprocessing.connection import wait

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_sparse_ascend._core.axes import gathered
from torch_sparse_ascend._core.torch_private import HAS_SECOND_DERIVATIVES_OF_DTENSORS

MESHES = {"2": [0, 1], "3": [0, 1, 2], "2x2": [[0, 1], [2, 3]]}
TIMEOUT_S = 240


def _serve(rank, store, pipe):
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    timeout = datetime.timedelta(seconds=TIMEOUT_S)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=4, rank=rank)
    meshes = {name: DeviceMesh("cpu", ranks) for name, ranks in MESHES.items()}
    while True:
        module, name, mesh, arguments = pipe.recv()
        try:
            # The same seed everywhere, so that each rank can work out the whole answer.
            torch.manual_seed(0)
            getattr(importlib.import_module(module), name).__wrapped__(meshes[mesh], **arguments)
            torch.compiler.reset()
            pipe.send(None)
        except BaseException:
            pipe.send(f"rank {rank}: {traceback.format_exc()}")


@functools.cache
def _workers():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._inductor.compile_fx", "torch.distributed.tensor"])
    folder, pipes, processes = tempfile.TemporaryDirectory(), [], []
    for rank in range(4):
        ours, theirs = context.Pipe()
        arguments = rank, f"{folder.name}/store", theirs
        processes.append(context.Process(target=_serve, args=arguments, daemon=True))
        processes[-1].start()
        pipes.append(ours)
    return pipes, processes, folder


def _run(test, mesh, arguments):
    pipes, processes, _ = _workers()
    waiting = pipes[: torch.tensor(MESHES[mesh]).numel()]
    deadline = time.monotonic() + TIMEOUT_S
    try:
        for pipe in waiting:
            pipe.send((test.__module__, test.__name__, mesh, arguments))
        while waiting:
            ready = wait(waiting, deadline - time.monotonic())
            assert ready, f"{len(waiting)} ranks hang"
            for pipe in ready:
                waiting.remove(pipe)
                if failure := pipe.recv():
                    pytest.fail(failure, pytrace=False)
    except BaseException:
        # The others may be waiting in a collective.
        for process in processes:
            process.kill()
        _workers.cache_clear()
        raise


def on_ranks(*meshes):
    """Runs the test on every rank of each named mesh, which it gets as its first argument."""

    def decorate(test):
        @functools.wraps(test)
        def run(mesh, **arguments):
            _run(test, mesh, arguments)

        assert next(iter(inspect.signature(test).parameters)) == "mesh"
        return pytest.mark.only("cpu")(pytest.mark.parametrize("mesh", meshes)(run))

    return decorate


@contextlib.contextmanager
def local_calls():
    """Lists each op that runs on this rank's own tensors, with its arguments."""
    calls = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if DTensor in types:
                return NotImplemented
            calls.append((op, tree_leaves(args)))
            return op(*args, **(kwargs or {}))

    with Spy():
        yield calls


@contextlib.contextmanager
def collectives():
    """Gets, at its end, the name of each collective and how many entries this rank put in."""
    found = []
    with local_calls() as calls:
        yield found
    for op, args in calls:
        is_helper = op._opname in ("wait_tensor", "_wrap_tensor_autograd")
        if op.namespace in ("c10d", "_c10d_functional", "_dtensor") and not is_helper:
            found.append((op._opname, args[0].numel()))


def names(calls):
    return [name for name, _ in calls]


def spread(tensor, mesh, placements):
    """The DTensor of a tensor that all ranks have. One placement is for the last mesh dimension."""
    if not isinstance(placements, tuple):
        placements = (*[Replicate()] * (mesh.ndim - 1), placements)
    settled = [Replicate() if p.is_partial() else p for p in placements]
    local = distribute_tensor(tensor.detach(), mesh, settled, src_data_rank=None).to_local().clone()
    for dim, placement in enumerate(placements):
        if placement == Partial():
            # Unequal terms, which add up to 1.
            local *= 3 - 2 * mesh.size(dim) if mesh.get_local_rank(dim) == 0 else 2
    strides = tensor.contiguous().stride()
    return DTensor.from_local(local, mesh, placements, shape=tensor.shape, stride=strides)


def whole_of(tensor):
    """As `full_tensor`, but by parts, as torch 2.7's gloo cannot gather complex numbers."""
    if not (tensor.is_complex() and isinstance(tensor, DTensor)):
        return gathered(tensor)
    layout = {"shape": tensor.shape, "stride": tensor.stride()}
    parts = torch.view_as_real(tensor.to_local().resolve_conj()).unbind(-1)
    parts = (DTensor.from_local(p, tensor.device_mesh, tensor.placements, **layout) for p in parts)
    return torch.complex(*(part.full_tensor() for part in parts))


def compare(mesh, function, *operands, run=None, order=1):
    """Checks values and gradients against one process. Operands are (tensor, placements or None).

    Returns the output, and the names of the forward and of the backward collectives.
    """
    plain = [tensor.detach().requires_grad_() for tensor, _ in operands]
    given = [
        (tensor.detach() if placed is None else spread(tensor, mesh, placed)).requires_grad_()
        for tensor, placed in operands
    ]
    expected = function(*plain)
    with collectives() if run is None else contextlib.nullcontext([]) as forward:
        actual = (run or function)(*given)
    assert isinstance(actual, DTensor)
    assert actual.shape == expected.shape
    torch.testing.assert_close(whole_of(actual), expected)
    if run is None:
        with torch.no_grad():
            torch.testing.assert_close(whole_of(function(*given)), expected)

    weight = torch.randn_like(expected)
    settled = tuple(Replicate() if p.is_partial() else p for p in actual.placements)
    weights = spread(weight, mesh, settled)
    with collectives() if run is None else contextlib.nullcontext([]) as backward:
        grads = torch.autograd.grad(actual, given, weights, retain_graph=order > 1)
    wanted = torch.autograd.grad(expected, plain, weight, retain_graph=order > 1)
    assert [type(grad) for grad in grads] == [type(tensor) for tensor in given]
    torch.testing.assert_close([whole_of(grad) for grad in grads], list(wanted))

    if order > 1 and not HAS_SECOND_DERIVATIVES_OF_DTENSORS:
        with pytest.raises(NotImplementedError, match=r"needs torch 2\.12"):
            torch.autograd.grad(actual, given, weights, create_graph=True)
    elif order > 1:
        second = []
        for output, inputs in (actual, given), (expected, plain):
            first = torch.autograd.grad(gathered(output).sin().sum(), inputs, create_graph=True)
            total = sum(gathered(grad).sin().sum() for grad in first)
            second.append([gathered(grad) for grad in torch.autograd.grad(total, inputs)])
        torch.testing.assert_close(*second)
    return actual, names(forward), names(backward)
