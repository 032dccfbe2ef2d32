"""Times every public function on freshly drawn shapes, and lists the worst gaps first.

Exits with 1 if a row is slower than the stock way in torch or SciPy.
"""

import itertools
import json
import os
import random
import resource
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import harness

# isort: split
import torch
from survey import dense_jobs, sparse_jobs
from survey.growth import control, growth
from survey.job import Setting
from survey.measure import HALF_TYPES, Variant, measure

JOBS = dense_jobs.JOBS | sparse_jobs.JOBS
MEMORY_LIMIT = 14 << 30
SCALES = {"small": 1, "large": 250}
OTHER_DTYPES = (torch.float64, *HALF_TYPES, torch.complex64, torch.complex128)
# Each differs from the first in one thing, and comes with and without a backward pass.
VARIANTS = [
    variant._replace(backward=backward)
    for variant in [
        *map(Variant, ("Python", "op", "compiled")),
        Variant(is_strided=True),
        Variant(index=torch.int64),
        *(Variant(dtype=dtype) for dtype in OTHER_DTYPES),
    ]
    for backward in (False, True)
]
Row = dict[str, Any]


def survey(name: str, variants: list[Variant], seed: int) -> Iterator[Row]:
    for size, scale in SCALES.items():
        drawn = {}
        for variant in variants:
            types = variant.dtype, variant.index
            if types not in drawn:
                drawn = {types: JOBS[name](Setting(seed, scale, *types))}
            job = drawn[types]
            if (
                job is None
                or (variant.interface == "op" and job.op is None)
                or (variant.interface == "compiled" and not job.compiles)
                or (variant.backward and not job.has_gradients)
                or (variant.index == torch.int64 and not job.index_bytes)
            ):
                continue
            labels = {"job": name, "size": size, "shape": job.shape, "variant": str(variant)}
            isa = torch.ops.sparse_ascend._cpu_instruction_set()
            yield labels | {"isa": isa} | measure(job, variant)._asdict()


def report(rows: list[Row], worst: int) -> None:
    harness.print_header(
        "job", "shape", "variant", "kernels", "ours", "best peer", "speed-up", "over the limit"
    )
    for row in sorted(rows, key=lambda row: row["over_peer"])[:worst]:
        labels = (row[key] for key in ("job", "shape", "variant", "isa"))
        ratios = f"{row['over_peer']:.2f}", f"{row['over_limit']:.1f}"
        harness.print_row(*labels, harness.duration(row["seconds"]), row["peer"], *ratios)

    summary: dict[str, Row] = defaultdict(dict)
    for (name, size), ratios in by_job(rows).items():
        limits = [row["over_limit"] for row in rows if (row["job"], row["size"]) == (name, size)]
        summary[name] |= {f"{size}: mean": geometric_mean(ratios), f"{size}: worst": min(ratios)}
        summary[name] |= (
            {"large: over the limit": geometric_mean(limits)} if size == "large" else {}
        )
    harness.print_table("speed-up", summary)


def by_job(rows: list[Row]) -> dict[tuple[str, str], list[float]]:
    groups = defaultdict(list)
    for row in rows:
        if row["peer"] != "none":
            groups[row["job"], row["size"]].append(row["over_peer"])
    return groups


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib import pyplot

    groups, names = by_job(rows), list(dict.fromkeys(row["job"] for row in rows))
    figure, axes = pyplot.subplots(figsize=(8, 1 + len(names) / 4), layout="constrained")
    for size, shift in zip(SCALES, (-0.17, 0.17), strict=True):
        points = [(x, y + shift) for y, name in enumerate(names) for x in groups[name, size]]
        axes.scatter(*zip(*points, strict=True), s=9, alpha=0.5, linewidths=0, label=size)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed-up over the best of torch and SciPy; a dot for each row")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("jobs", nargs="*", help="only jobs whose names contain one of these")
    parser.add_argument("--without", nargs="*", default=[], help="variants, such as compiled")
    parser.add_argument("--worst", type=int, default=40, help="how many rows to list")
    parser.add_argument("--chart", type=Path, help="where to save a chart of all rows")
    parser.add_argument("--save", type=Path, help="where to save all rows, as JSON")
    parser.add_argument("--rows", choices=JOBS, metavar="JOB", help="print one job's rows as JSON")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    seed = random.randrange(1000) if args.seed is None else args.seed
    names = [name for name in JOBS if any(part in name for part in args.jobs or [""])]
    if args.rows:
        # Some of torch's sparse gradients are dense on the way. This makes them raise and drop out.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
        variants = [v for v in VARIANTS if not any(word in str(v) for word in args.without)]
        for row in survey(args.rows, variants, seed):
            print(json.dumps(row), flush=True)
        return

    print(f"{harness.describe_machine()}, seed {seed}", flush=True)
    passes: list[tuple[dict[str, str], list[str]]] = [({}, args.without)]
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        # Compiled code calls the same kernels, and compiling it all again takes minutes.
        passes.append(({"ATEN_CPU_CAPABILITY": "avx2"}, ["compiled", *args.without]))
    rows = []
    # A process for each job, since torch's sparse sums and products leak memory at every call.
    for (environment, without), name in itertools.product(passes, names):
        print(name, *environment.values(), file=sys.stderr)
        command = [
            sys.executable,
            __file__,
            f"--seed={seed}",
            f"--rows={name}",
            "--without",
            *without,
        ]
        output = subprocess.check_output(command, env=os.environ | environment, text=True)
        rows += map(json.loads, output.splitlines())
    if args.save:
        args.save.write_text(json.dumps(rows))
    report(rows, args.worst)
    if args.chart:
        draw_chart(rows, args.chart)
    growths = {name: growth(JOBS[name], seed, SCALES["large"]) for name in names}
    ratios = harness.print_table("growth at ten times the size", growths)
    harness.print_table("the same for torch", {"2 * x": growth(control, seed, SCALES["large"])})

    targets = harness.Targets()
    targets.at_most(
        f"rows slower than stock, of {len(rows)}", sum(r["over_peer"] < 1 for r in rows), 0
    )
    for name in ("time", "cold time", "memory"):
        targets.at_most(f"growth of {name} over the job's, worst case", max(ratios[name]), 1)
    targets.finish()


if __name__ == "__main__":
    main()
