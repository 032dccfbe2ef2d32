"""Times the triangular ops beside their peers. Exits with 1 if a target is missed."""

from functools import partial

import harness

# isort: split
import numpy as np
import torch
from torch import Tensor

ops = torch.ops.sparse_ascend
OPS = {"trmm": ops.trmm, "solve": ops.triangular_solve}
Shape = tuple[int, int, int]

# Batch, m and columns.
SMALL = [
    *((65536, 4, 1), (16384, 4, 4), (4096, 7, 19), (8192, 16, 1), (2048, 16, 16), (256, 16, 128)),
    *((1000, 33, 5), (512, 32, 64), (256, 64, 1), (200, 64, 64), (64, 100, 27), (32, 128, 128)),
]
LARGE = [
    (1, 256, 256),
    (1, 300, 2000),
    (1, 777, 8),
    (1, 1024, 1024),
    (1, 2048, 64),
    (1, 4096, 1),
    (1, 4096, 1000),
]


def draw_shapes(seed: int) -> tuple[list[Shape], list[Shape]]:
    rng = np.random.default_rng(seed)

    def size(low: int, high: int) -> int:
        return int(np.exp(rng.uniform(np.log(low), np.log(high))))

    small = [(size(4, 128), size(1, 128)) for _ in SMALL]
    return (
        [(min(size(2**18, 2**22) // (m * (m + n)), 65536), m, n) for m, n in small],
        [(1, size(256, 4096), size(1, 2048)) for _ in LARGE],
    )


def operands(batch: int, m: int, n: int) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, m, m) / m + torch.eye(m), torch.randn(batch, m, n)


def in_torch(solve: bool, a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(a, b, upper=False) if solve else torch.tril(a) @ b


def race(name: str, a: Tensor, b: Tensor) -> dict[str, float]:
    # Here, so that a run on a GPU needs none of the CPU's peers.
    import triangular_peers as peers
    from threadpoolctl import ThreadpoolController

    solve, is_batch = name == "solve", len(a) > 1
    calls = {
        "ours": partial(OPS[name], a, b, upper=False),
        "torch": partial(in_torch, solve, a, b),
        "OpenBLAS": partial(peers.in_openblas, solve, a, b, threaded_loop=is_batch),
    }
    if solve:
        calls["MKL"] = partial(peers.in_mkl, a, b)
    openblas = ThreadpoolController().select(internal_api="openblas")
    with openblas.limit(limits=1 if is_batch else torch.get_num_threads()):
        for call in calls.values():
            torch.testing.assert_close(call(), calls["ours"](), rtol=0, atol=1e-4)
        # OpenBLAS's own threads spin for a long time after a call.
        return harness.time_in_turns(calls, turns=3, pause_s=0.01 if is_batch else 0.15)


def against_peers(shape: Shape) -> dict[str, float | str]:
    (batch, m, n), row = shape, {}
    for name in OPS:
        times = race(name, *operands(*shape))
        ours = times.pop("ours")
        peer, peer_time = harness.fastest(times, times)
        row[name] = f"{harness.duration(ours)}, {batch * m * m * n / ours / 1e9:.0f} GFLOP/s"
        row |= {f"{name} peer": peer, f"{name} over it": peer_time / ours}
        if name == "trmm":
            row["trmm over torch"] = times["torch"] / ours
    return row


def other_variants(shape: Shape) -> dict[str, float | str]:
    """Times of the solve, over that of float32, lower, on the left."""
    (a, b), solve = operands(*shape), partial(ops.triangular_solve, upper=False)
    leaves = a.clone().requires_grad_(), b.clone().requires_grad_()
    times = harness.time_in_turns(
        {
            "plain": partial(solve, a, b),
            "upper": partial(solve, a, b, upper=True),
            "transposed": partial(solve, a, b, transpose=True),
            "right": partial(solve, a, b.mT.contiguous(), left=False),
            "shared a": partial(solve, a[0], b),
            "float64": partial(solve, a.double(), b.double()),
            "bfloat16": partial(solve, a.bfloat16(), b.bfloat16()),
            "with backward": lambda: torch.autograd.grad(solve(*leaves), leaves, b),
        },
        turns=3,
    )
    return {name: time / times["plain"] for name, time in times.items() if name != "plain"}


def against_torch_on_gpu(shape: Shape) -> dict[str, float | str]:
    (a, b), row = (tensor.cuda() for tensor in operands(*shape)), {}
    for name, op in OPS.items():
        ours, peer = partial(op, a, b, upper=False), partial(in_torch, name == "solve", a, b)
        torch.testing.assert_close(ours(), peer(), rtol=0, atol=1e-4)
        times = harness.time_on_gpu({"ours": ours, "torch": peer})
        row[name] = harness.duration(times["ours"])
        row[f"{name} over torch"] = times["torch"] / times["ours"]
    return row


def main() -> None:
    args = harness.parser(__doc__, takes_cuda=True).parse_args()
    small_shapes, large_shapes = (SMALL, LARGE) if args.seed is None else draw_shapes(args.seed)
    print(harness.describe_machine(args.device))
    if args.device == "cuda":
        shapes = small_shapes + large_shapes
        rows = {" x ".join(map(str, shape)): against_torch_on_gpu(shape) for shape in shapes}
        harness.print_table("batch x m x columns", rows)
        return
    small, large, _ = (
        harness.print_table(
            "batch x m x columns", {" x ".join(map(str, s)): measure(s) for s in shapes}
        )
        for measure, shapes in [
            (against_peers, small_shapes),
            (against_peers, large_shapes),
            (other_variants, small_shapes[1::2] + large_shapes[1::2]),
        ]
    )

    targets = harness.Targets()
    for name in OPS:
        targets.speedups(f"small {name}", small[f"{name} over it"], mean=3, worst=1)
        targets.speedups(f"large {name}", large[f"{name} over it"], mean=1.2, worst=0.9)
    targets.at_least("large trmm over torch, worst case", min(large["trmm over torch"]), 2)
    targets.finish()


if __name__ == "__main__":
    main()
