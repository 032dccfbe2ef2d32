"""Checks every op, and its gradients, on every device against float64, and times it."""

import argparse
import platform
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median

import torch
from torch import Tensor

from .. import __version__
from .._core.native import ops
from .._core.torch_private import has_kernel
from .cases import FAMILIES, Case, Draw

# The largest error allowed, relative to the largest entry, in units of the dtype's epsilon.
_TOLERANCES = {
    torch.float32: 100,
    torch.float16: 4,
    torch.bfloat16: 4,
    torch.float64: 100,
    torch.complex64: 100,
    torch.complex128: 100,
}
_DISPATCH_KEYS = {"cpu": "CPU", "npu": "PrivateUse1", "cuda": "CUDA"}


def _find_devices() -> Iterator[torch.device]:
    """Also prints what was built and what was found."""
    versions = [f"torch {torch.__version__}", f"Python {platform.python_version()}"]
    if "torch_npu" in sys.modules:
        versions.insert(1, f"torch_npu {sys.modules['torch_npu'].__version__}")
    print(
        f"torch_sparse_ascend {__version__}",
        *versions,
        sep=", ",
    )
    print(platform.platform())
    print(f"cpu: {ops._cpu_instruction_set()} kernels, {torch.get_num_threads()} threads")
    yield torch.device("cpu")
    for kind in ("npu", "cuda"):
        module = getattr(torch, kind, None)
        count = module.device_count() if module else 0
        if not has_kernel(ops.spmv.default, _DISPATCH_KEYS[kind]):
            print(f"{kind}: back end not built; devices found: {count}")
            continue
        print(f"{kind}: back end built; devices found: {count}")
        for index in range(count):
            print(f"{kind}:{index}: {getattr(torch, kind).get_device_name(index)}")
            yield torch.device(kind, index)


def _results(function: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    # Exact in every dtype, and different from entry to entry.
    weights = (torch.arange(out.numel()) * 37 % 64 / 64 - 0.25).view(out.shape).to(out.dtype)
    gradients = torch.autograd.grad(out, leaves, weights.to(out.device))
    return [tensor.detach().cpu() for tensor in (out, *gradients)]


def _error(case: Case, reference: Case) -> float:
    """The worst of the output and the gradients. NaN if any result has one."""
    pairs = zip(
        _results(case.ours, case.inputs), _results(reference.stock, reference.inputs), strict=True
    )
    return (
        torch.stack([(ours - exact).abs().max() / exact.abs().max() for ours, exact in pairs])
        .max()
        .item()
    )


def _time(function: Callable[..., Tensor], inputs: list[Tensor]) -> str:
    device, samples = inputs[0].device, list[float]()
    while len(samples) < 2 or sum(samples[1:]) < 0.02:
        start = time.perf_counter()
        function(*inputs)
        torch.get_device_module(device).synchronize(device)
        samples.append(time.perf_counter() - start)
    return f"{median(samples[1:]) * 1e6:,.0f}"


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]


def _check(device: torch.device, dtypes: list[torch.dtype], is_timed: bool) -> list[str]:
    """Prints a table, and returns the failures."""
    failures, names = [], [str(dtype).removeprefix("torch.") for dtype in dtypes]
    print(f"\n{device!s:26}" + "".join(f"{name:>11}" for name in names), end="")
    print(f"{'µs':>10}{'stock µs':>10}" if is_timed else "")
    for family, make_cases in FAMILIES.items():
        rows: dict[str, list[tuple[Case, Case]]] = defaultdict(list)
        try:
            for dtype in dtypes:
                references = make_cases(Draw(torch.device("cpu"), dtype, is_wide=True))
                for pair in zip(make_cases(Draw(device, dtype)), references, strict=True):
                    rows[pair[0].name].append(pair)
        except Exception as error:
            failures.append(f"{device}, setting up the {family} cases: {_first_line(error)}")
        for name, pairs in rows.items():
            # First, so that a crash leaves the name behind.
            print(f"{name:26}", end="", flush=True)
            outcomes = {
                case.inputs[0].dtype: _compare(case, reference) for case, reference in pairs
            }
            problems = [
                f"{device}, {name}, {dtype}: {why}" for dtype, (_, why) in outcomes.items() if why
            ]
            print("".join(f"{outcomes.get(dtype, ('', ''))[0]:>11}" for dtype in dtypes), end="")
            print(_timings(pairs[0][0]) if is_timed and not problems else "", flush=True)
            failures += problems
    return failures


def _compare(case: Case, reference: Case) -> tuple[str, str]:
    """A cell of the table, and the problem if there is one."""
    dtype = case.inputs[0].dtype
    limit = _TOLERANCES[dtype] * torch.finfo(dtype).eps
    try:
        error = _error(case, reference)
    except Exception as raised:
        return "RAISED", _first_line(raised)
    if error <= limit:
        return f"{error:.0e}", ""
    return "WRONG", f"the error is {error:.1e}, and the limit {limit:.1e}"


def _timings(case: Case) -> str:
    ours = _time(case.ours, case.inputs)
    try:
        return f"{ours:>10}{_time(case.stock, case.inputs):>10}"
    except RuntimeError:  # the device lacks one of torch's ops
        return f"{ours:>10}{'none':>10}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m torch_sparse_ascend", description=__doc__)
    parser.add_argument("--device", help="only this one, such as npu:0, or this kind, such as npu")
    parser.add_argument("--quick", action="store_true", help="float32 alone, with no timings")
    args = parser.parse_args()
    devices = [d for d in _find_devices() if args.device in (None, str(d), d.type)]
    if not devices:
        parser.error(f"--device is {args.device}; it must be one of the devices above")

    print("\nEach cell is the largest relative error of a result and its gradients.", end="")
    print("" if args.quick else " Times are for float32, without gradients.")
    failures = []
    for device in devices:
        count = 1 if args.quick else 3 if device.type == "npu" else len(_TOLERANCES)
        failures += _check(device, list(_TOLERANCES)[:count], is_timed=not args.quick)
    print("", *failures, f"FAILED: {len(failures)}" if failures else "All checks passed.", sep="\n")
    sys.exit(1 if failures else 0)
