"""Timing and reporting that the benchmarks share."""

import argparse
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median

# These pin OpenBLAS to an old kernel, which would understate the peers. Import this module first.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
if os.environ.get("ATEN_CPU_CAPABILITY") == "avx2":
    # As on a CPU that has nothing newer, for the peers too.
    os.environ.update(
        OPENBLAS_CORETYPE="Haswell", MKL_ENABLE_INSTRUCTIONS="AVX2", ONEDNN_MAX_CPU_ISA="AVX2"
    )
os.environ["MKL_THREADING_LAYER"] = "GNU"
# Idle OpenBLAS threads would otherwise spin through the next library's turn.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "22"

import torch  # noqa: E402

import torch_sparse_ascend  # noqa: E402, F401

Call = Callable[[], object]


def parser(description: str | None, takes_cuda: bool = False) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--seed", type=int, help="draw fresh shapes instead of the standard ones")
    if takes_cuda:
        result.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return result


def with_backward(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Call:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    grad = torch.rand_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*leaves), leaves, grad)


def time_in_turns(
    calls: Mapping[str, Call], turns: int = 5, turn_s: float = 0.03, pause_s: float = 0.01
) -> dict[str, float]:
    """Seconds per call: the median within a turn, of the best turn."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(turns):
        for name, call in calls.items():
            # Lets the previous library's threads stop spinning.
            time.sleep(pause_s)
            call()
            samples: list[float] = []
            end = time.perf_counter() + turn_s
            while not samples or time.perf_counter() < end:
                start = time.perf_counter()
                call()
                samples.append(time.perf_counter() - start)
            best[name] = min(best[name], median(samples))
    return best


def time_on_gpu(
    calls: Mapping[str, Call], prepare: Call = lambda: None, turns: int = 25
) -> dict[str, float]:
    """Median seconds of the GPU's own time per call. `prepare` runs before each, untimed."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            prepare()
            call()  # so that every side finds the caches as it left them
            prepare()
            # Keeps the GPU busy for a few milliseconds, while the host queues the whole call.
            torch.cuda._sleep(5_000_000)
            start.record()
            call()
            end.record()
            end.synchronize()
            samples[name].append(start.elapsed_time(end) / 1e3)
    return {name: median(times) for name, times in samples.items()}


def describe_machine(device: str = "cpu") -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.machine()}, {torch.get_num_threads()} threads, "
        f"{torch.ops.sparse_ascend._cpu_instruction_set()}, torch {torch.__version__}"
    )


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table(
    title: str, rows: Mapping[str, Mapping[str, float | str]]
) -> dict[str, list[float]]:
    """Prints the rows and the geometric mean of each column of ratios; returns those columns."""
    names = list(next(iter(rows.values())))
    columns = {name: [row[name] for row in rows.values()] for name in names}
    ratios = {name: cells for name, cells in columns.items() if isinstance(cells[0], float)}
    means = {name: geometric_mean(ratios[name]) if name in ratios else "" for name in names}
    print_header(title, *names)
    for label, row in {**rows, "geometric mean": means}.items():
        print_row(
            label,
            *(c if isinstance(c, str) else f"{c:.{2 if c < 10 else 0}f}" for c in row.values()),
        )
    return ratios


class Targets:
    """Prints each target beside what was measured, and sets the exit status."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, str, str, bool]] = []

    def at_least(self, what: str, measured: float, target: float) -> None:
        self.rows.append((what, f"{measured:.2f}", f"≥ {target}", measured >= target))

    def at_most(self, what: str, measured: float, target: float) -> None:
        self.rows.append((what, f"{measured:.2f}", f"≤ {target}", measured <= target))

    def speedups(self, what: str, ratios: Sequence[float], mean: float, worst: float) -> None:
        self.at_least(f"{what}, geometric mean", geometric_mean(ratios), mean)
        self.at_least(f"{what}, worst case", min(ratios), worst)

    def finish(self) -> None:
        print_header("target", "measured", "goal", "met")
        for *cells, met in self.rows:
            print_row(*cells, "yes" if met else "no")
        sys.exit(0 if all(row[-1] for row in self.rows) else 1)


def fastest(times: Mapping[str, float], names: Iterable[str]) -> tuple[str, float]:
    name = min(names, key=times.__getitem__)
    return name, times[name]
