"""Times one job in one variant, beside its peers and its limit."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import harness
import torch
from scipy import sparse
from torch import Tensor

import torch_sparse_ascend as tsa

from .job import Function, Job

HALF_TYPES = (torch.float16, torch.bfloat16)


class Variant(NamedTuple):
    interface: str = "Python"
    backward: bool = False
    dtype: torch.dtype = torch.float32
    is_strided: bool = False
    index: torch.dtype = torch.int32

    def __str__(self) -> str:
        words = [self.interface, str(self.dtype).removeprefix("torch.")]
        flags = self.backward, self.is_strided, self.index == torch.int64
        names = "with backward", "other layout", "int64"
        return ", ".join(words + [name for name, flag in zip(names, flags, strict=True) if flag])


class Timing(NamedTuple):
    seconds: float
    peer: str
    over_peer: float  # a speed-up; infinite if nothing else can do the job
    over_limit: float  # a slow-down


def _best(call: Callable[[], Any]) -> float:
    return harness.time_in_turns({"": call}, turns=3, turn_s=0.003, pause_s=0)[""]


@functools.cache
def _seconds_per_byte(log2_bytes: int) -> float:
    return _best(torch.ones(2**log2_bytes // 4).sum) / 2**log2_bytes


@functools.cache
def _seconds_per_flop(dtype: torch.dtype) -> float:
    # Our own large trmm is the fastest arithmetic that some machines have in this process.
    a = torch.ones(768, 768, dtype=dtype)
    return min(_best(lambda: a @ a) / 2, _best(lambda: tsa.trmm(a, a, upper=True))) / 768**3


@functools.cache
def _compiled_overhead(backward: bool) -> float:
    x = [torch.ones(1)]
    compiled, eager = (timed_call(f, x, backward) for f in (torch.compile(lambda x: -x), torch.neg))
    return _best(compiled) - _best(eager)


def stored(result: Any) -> Tensor:
    if isinstance(result, tsa.SparseMatrix):
        return result.values
    return result if result.layout == torch.strided else result.values()


def _comparable(result: Any) -> Tensor:
    """Libraries order a sparse result's entries differently, so those are compared by a product."""
    if isinstance(result, tuple):
        return torch.cat([tensor.flatten() for tensor in result])
    if sparse.issparse(result) or (isinstance(result, Tensor) and result.layout != torch.strided):
        result = tsa.SparseMatrix(result)
    if isinstance(result, tsa.SparseMatrix):
        return result @ torch.arange(result.shape[1]).sin().to(result.dtype)
    return torch.as_tensor(result)


def timed_call(function: Function, inputs: list[Tensor], backward: bool) -> Callable[[], Any]:
    if not backward:
        return functools.partial(function, *inputs)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = stored(function(*leaves))
    grad = torch.arange(out.numel()).sin().view(out.shape).to(out.dtype)
    return lambda: torch.autograd.grad(stored(function(*leaves)), leaves, grad)


def _other_layout(tensor: Tensor) -> Tensor:
    """Matrices go between row-major and column-major, and vectors get gaps."""
    if tensor.dim() == 1:
        return tensor.repeat_interleave(2)[::2]
    return tensor.mT.contiguous().mT if tensor.is_contiguous() else tensor.contiguous()


def _widening(make: Callable[..., Callable[[], Any]], inputs: list[Tensor]) -> Callable[[], Any]:
    """A peer that was prepared in float32, charged for converting the inputs at each call."""
    call = make(*(tensor.float() for tensor in inputs))
    return lambda: ([tensor.float() for tensor in inputs], call())[1]


def _peers(job: Job, inputs: list[Tensor], backward: bool) -> dict[str, Callable[[], Any]]:
    """Those that can do the job. For half types they may compute in float32."""
    is_half = inputs[0].dtype in HALF_TYPES
    makers = {
        name: functools.partial(timed_call, f, inputs, backward) for name, f in job.in_torch.items()
    }
    for name, make in {} if backward else job.prepared.items():
        makers[name] = (
            functools.partial(_widening, make, inputs)
            if is_half
            else functools.partial(make, *inputs)
        )
    if is_half:
        for name, f in job.in_torch.items():
            makers[f"{name}, widened"] = functools.partial(
                timed_call,
                lambda *x, f=f: f(*(t.float() for t in x)).to(x[0].dtype),
                inputs,
                backward,
            )
    calls = {}
    for name, make in makers.items():
        try:
            call = make()
            call()
        except (NotImplementedError, RuntimeError):  # this dtype or derivative is missing there
            continue
        calls[name] = call
    return calls


def measure(job: Job, variant: Variant) -> Timing:
    inputs = list(map(_other_layout, job.inputs)) if variant.is_strided else job.inputs
    function = job.op if variant.interface == "op" else job.function
    if variant.interface == "compiled":
        torch.compiler.reset()
        function = torch.compile(lambda *inputs: job.function(*inputs), fullgraph=True)
    ours, peers = (
        timed_call(function, inputs, variant.backward),
        _peers(job, inputs, variant.backward),
    )

    result = ours()
    answer = _comparable(result).to(torch.complex128)
    tolerance = max(30 * torch.finfo(variant.dtype).eps, 1e-4) * answer.abs().max()
    for name, call in peers.items():
        assert (_comparable(call()) - answer).abs().max() <= tolerance, f"{name} disagrees"

    # Peers that are far behind after one turn get no more.
    times = harness.time_in_turns(peers, turns=1, turn_s=0.002, pause_s=0)
    close = {name: peers[name] for name in peers if times[name] < 2 * min(times.values())}
    calls = close | {"ours": ours}
    times = harness.time_in_turns(calls, turns=3, turn_s=0.006, pause_s=0.003)
    if min(times, key=times.__getitem__) != "ours":
        # A loss is timed again, for longer, and that stands.
        times = harness.time_in_turns(calls, turns=4)
    peer, peer_seconds = harness.fastest(times, close) if close else ("none", math.inf)
    if variant.interface == "compiled":
        peer_seconds += _compiled_overhead(variant.backward)

    outputs = result if variant.backward else [stored(result)]
    size = job.index_bytes + sum(tensor.nbytes for tensor in (*inputs, *outputs))
    compute_type = torch.promote_types(variant.dtype, torch.float32)
    flops = job.flops * (3 if variant.backward else 1) * (4 if compute_type.is_complex else 1)
    limit = max(
        size * _seconds_per_byte(round(math.log2(size))),
        flops * _seconds_per_flop(compute_type.to_real()),
    )
    return Timing(times["ours"], peer, peer_seconds / times["ours"], times["ours"] / limit)
