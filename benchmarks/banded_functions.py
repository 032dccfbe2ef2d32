"""Times the banded functions on the CPU, in float32. Exits with 1 if a target is missed."""

from collections.abc import Callable, Mapping
from functools import partial

import harness

# isort: split
import banded_peers as peers
import numpy as np
import torch
from banded import draw_shapes, make_system
from torch import Tensor

import torch_sparse_ascend as tsa

ops = torch.ops.sparse_ascend
SHAPES = [(32, 256), (64, 1024), (200, 1000), (511, 257), (100, 20011), (900, 4099)]
LONG_SHAPES = [(30_000, 1), (30_011, 4), (200_003, 2), (1_000_000, 1), (1_000_000, 4)]
Row = dict[str, float | str]


def solve(*system: Tensor, dim: int = 0, periodic: bool = False) -> Tensor:
    return tsa.solve_banded(system[:-1], system[-1], dim=dim, periodic=periodic)


def race(
    ours: harness.Call, system: list[Tensor], rivals: Mapping[str, Callable[..., peers.Peer]]
) -> tuple[float, float]:
    """Our time, and the fastest rival's."""
    calls = {"ours": ours}
    for name, make in rivals.items():
        calls[name], unpack = make([tensor.numpy() for tensor in system])
        np.testing.assert_allclose(unpack(calls[name]()), solve(*system), rtol=0, atol=1e-5)
    times = harness.time_in_turns(calls, turns=3)
    return times["ours"], harness.fastest(times, rivals)[1]


def against_the_op(m: int, batch: int) -> Row:
    """Times over that of the interleaved pentadiagonal op."""
    *bands, b = system = make_system(m, batch)
    by_system, shared = [t.T.contiguous() for t in system], [band[:, :1].clone() for band in bands]
    times = harness.time_in_turns(
        {
            "op": partial(ops.gpsv_interleaved_batch, *system),
            "[batch, m]": partial(solve, *by_system, dim=-1),
            "shared": partial(ops.gpsv_interleaved_batch, *shared, b),
            "shared, [batch, m]": partial(
                solve, *(band[:, 0] for band in shared), by_system[-1], dim=-1
            ),
            "shared, backward": harness.with_backward(solve, *shared, b),
            "function": partial(solve, *system),
            "f.solve": partial(tsa.factor_banded(bands, dim=0).solve, b),
            "slogdet, backward": harness.with_backward(
                lambda *all: tsa.factor_banded(all, dim=0).slogdet()[1], *bands
            ),
            "matvec": partial(tsa.banded_matvec, bands, b, dim=0),
            "periodic": partial(solve, *system, periodic=True),
        },
        turns=3,
    )
    op = times.pop("op")
    return {"op": harness.duration(op)} | {name: time / op for name, time in times.items()}


def against_peers(m: int, batch: int) -> Row:
    """Speed-ups over the fastest peer."""
    system = make_system(m, batch, k=1)
    rivals = {"LAPACK": peers.lapack, "JAX": peers.jax_tridiagonal}
    ours, peer = race(partial(ops.gtsv_interleaved_batch, *system), system, rivals)
    row: Row = {"gtsv": harness.duration(ours), "tridiagonal": peer / ours}
    for k in (3, 8):
        system = make_system(m, batch, k=k)
        ours, peer = race(partial(solve, *system), system, {"LAPACK": peers.lapack})
        row[f"k = {k}"] = peer / ours
    return row


def long_systems(m: int, batch: int) -> Row:
    system = make_system(m, batch)
    by_system = [tensor.T.contiguous() for tensor in system]
    ours, peer = race(partial(solve, *by_system, dim=-1), system, {"pentapy": peers.pentapy_solver})
    training = harness.time_in_turns(
        {"": harness.with_backward(partial(solve, dim=-1), *by_system)}, turns=3
    )[""]
    return {
        "ours": harness.duration(ours),
        "over pentapy": peer / ours,
        "with backward": training / ours,
    }


def main() -> None:
    seed = harness.parser(__doc__).parse_args().seed
    shapes, long_shapes = SHAPES, LONG_SHAPES
    if seed is not None:
        rng = np.random.default_rng(seed)
        shapes = draw_shapes(seed)[2:-1]
        long_shapes = [(int(10 ** rng.uniform(4.5, 6)), int(rng.integers(1, 5))) for _ in range(5)]
    print(harness.describe_machine())
    relative, speedups, long = (
        harness.print_table(
            "m x batch", {f"{m} x {batch}": measure(m, batch) for m, batch in cases}
        )
        for measure, cases in [
            (against_the_op, shapes),
            (against_peers, shapes),
            (long_systems, long_shapes),
        ]
    )

    targets, mean = harness.Targets(), harness.geometric_mean
    in_cache = [i for i, (m, batch) in enumerate(shapes) if m * batch < 300_000]
    reuse = [relative["function"][i] / relative["f.solve"][i] for i in in_cache]
    targets.at_most(
        "[batch, m] over interleaved, geometric mean",
        mean(relative["[batch, m]"]) / mean(relative["function"]),
        1.5,
    )
    targets.at_least("a shared matrix, geometric mean", 1 / mean(relative["shared"]), 3)
    targets.at_least("f.solve over a fresh solve in cache, geometric mean", mean(reuse), 2)
    targets.at_least("tridiagonal, worst case", min(speedups["tridiagonal"]), 2)
    targets.at_least("long systems over pentapy, worst case", min(long["over pentapy"]), 2)
    targets.finish()


if __name__ == "__main__":
    main()
