"""How time and peak memory grow with ten times the work."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path

import harness
import torch

from .job import Job, Setting
from .measure import stored, timed_call


def _kilobytes(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _forget() -> None:
    """Empties the caches, and hands freed memory back to the system."""
    torch.ones(2**25).sum()
    ctypes.CDLL(None).malloc_trim(0)


def _cold_seconds(call: Callable[[], object]) -> float:
    _forget()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _cost(job: Job) -> tuple[float, float, float, float]:
    """The job's bytes, its seconds warm and cold, and the memory that a call adds at its peak."""
    call = timed_call(job.function, job.inputs, job.has_gradients)
    seconds = harness.time_in_turns({"": call}, turns=3)[""]
    cold_seconds = min(_cold_seconds(call) for _ in range(3))
    _forget()
    Path("/proc/self/clear_refs").write_text("5")
    before = _kilobytes("VmRSS")
    call()
    peak = max(_kilobytes("VmHWM") - before, 1)
    tensors = *job.inputs, stored(job.function(*job.inputs))
    return job.index_bytes + sum(tensor.nbytes for tensor in tensors), seconds, cold_seconds, peak


def control(setting: Setting) -> Job:
    """Plain torch, to show what leaving the caches costs anything."""
    return Job("", [setting.numbers(int(4000 * setting.scale))], lambda x: 2 * x, {})


def growth(make: Callable[[Setting], Job | None], seed: int, scale: float) -> dict[str, float]:
    """Memory over the growth of the data; time over that, or the arithmetic's if it is more."""
    usual, large = (make(Setting(seed, factor * scale)) for factor in (1, 10))
    data, warm, cold, memory = (b / a for a, b in zip(_cost(usual), _cost(large), strict=True))
    work = max(data, large.flops / usual.flops if usual.flops else 0)
    return {"job": work, "time": warm / work, "cold time": cold / work, "memory": memory / data}
