"""How time and peak memory grow with ten times the work."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import harness

from .job import Job, Setting
from .measure import stored, timed_call


def _kilobytes(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _cost(job: Job) -> tuple[float, float, float]:
    """The job's size in bytes, its seconds, and the memory that a call adds at its peak."""
    call = timed_call(job.function, job.inputs, job.has_gradients)
    seconds = harness.time_in_turns({"": call}, turns=2)[""]
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _kilobytes("VmRSS")
    call()
    peak = max(_kilobytes("VmHWM") - before, 1)
    tensors = *job.inputs, stored(job.function(*job.inputs))
    return job.index_bytes + sum(tensor.nbytes for tensor in tensors), seconds, peak


def control(setting: Setting) -> Job:
    """Plain torch, to show what leaving the caches costs anything."""
    return Job("", [setting.numbers(int(4000 * setting.scale))], lambda x: 2 * x, {})


def growth(make: Callable[[Setting], Job | None], seed: int, scale: float) -> dict[str, float]:
    """Memory over the growth of the data; time over that, or the arithmetic's if it is more."""
    usual, large = (make(Setting(seed, factor * scale)) for factor in (1, 10))
    data, time, memory = (b / a for a, b in zip(_cost(usual), _cost(large), strict=True))
    work = max(data, large.flops / usual.flops if usual.flops else 0)
    return {"job": work, "time": time / work, "memory": memory / data}
