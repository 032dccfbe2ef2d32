"""Times gpsv_interleaved_batch beside its peers. Exits with 1 if a target is missed."""

import harness

# isort: split
import numpy as np
import torch

gpsv = torch.ops.sparse_ascend.gpsv_interleaved_batch

SHAPES = [
    (32, 64),
    (24, 5000),
    (64, 1024),
    (200, 1000),
    (511, 257),
    (100, 20011),
    (256, 4096),
    (900, 4099),
    (1024, 8192),
    (128, 65536),
]
GPU_SHAPES = [(64, 4096), (100, 20011), (256, 16384), (1024, 4096), (128, 65536), (1024, 65536)]
LIBRARIES = {"LAPACK": "lapack", "pentapy": "pentapy_solver", "JAX": "jax_scan"}
NUMBA_TILES = (64, 256, 1024)


def draw_shapes(seed: int) -> list[tuple[int, int]]:
    rng = np.random.default_rng(seed)
    unknowns = 2 ** np.linspace(11, 23, len(SHAPES))
    lengths = 2 ** rng.uniform(5, np.clip(np.log2(unknowns) - 6, 5, 10))
    return [(int(m), int(count / m)) for m, count in zip(lengths, unknowns, strict=True)]


def make_system(
    m: int, batch: int, dtype: torch.dtype = torch.float32, k: int = 2
) -> list[torch.Tensor]:
    """The bands and b. Diagonally dominant, since most peers do not pivot."""
    system = [torch.rand(m, batch, dtype=dtype) * 2 - 1 for _ in range(2 * k + 2)]
    system[k] += 2 * k + 2
    for offset in range(1, k + 1):
        system[k - offset][:offset] = system[k + offset][-offset:] = 0
    return system


def measure(m: int, batch: int, dtype: torch.dtype) -> dict[str, float]:
    # Here, so that a run on a GPU needs none of the CPU's peers.
    import banded_peers as peers

    system = make_system(m, batch, dtype)
    arrays = [tensor.numpy() for tensor in system]
    rivals = {name: getattr(peers, make)(arrays) for name, make in LIBRARIES.items()}
    rivals |= {f"Numba {tile}": peers.numba_elimination(arrays, tile) for tile in NUMBA_TILES}
    x = gpsv(*system).numpy()
    for name, (call, unpack) in rivals.items():
        tolerance = 20 * torch.finfo(dtype).eps
        np.testing.assert_allclose(unpack(call()), x, rtol=0, atol=tolerance, err_msg=name)

    leaves = [tensor.detach().requires_grad_() for tensor in system]
    grad = torch.rand(m, batch, dtype=dtype)
    flat = [array.ravel() for array in arrays]
    return harness.time_in_turns(
        {
            "ours": lambda: gpsv(*system),
            "training": lambda: torch.autograd.grad(gpsv(*leaves), leaves, grad),
            "stream": lambda: peers.stream(*flat, np.empty_like(flat[0])),
            **{name: call for name, (call, _) in rivals.items()},
        }
    )


def report(shapes: list[tuple[int, int]], dtype: torch.dtype) -> dict[str, list[float]]:
    rows = {}
    for m, batch in shapes:
        times = measure(m, batch, dtype)
        ours = times["ours"]
        library, library_time = harness.fastest(times, LIBRARIES)
        rows[f"{m} x {batch}"] = {
            "ours": harness.duration(ours),
            "streaming limit": harness.duration(times["stream"]),
            "best library": library,
            "over it": library_time / ours,
            "over Numba": min(times[f"Numba {tile}"] for tile in NUMBA_TILES) / ours,
            "with backward": times["training"] / ours,
        }
    return harness.print_table(f"{dtype}, m x batch", rows)


def measure_on_gpu(m: int, batch: int, dtype: torch.dtype) -> dict[str, float | str]:
    import cusparse

    system = [tensor.cuda() for tensor in make_system(m, batch, dtype)]
    peer = cusparse.Gpsv(system)
    torch.testing.assert_close(peer(), gpsv(*system), rtol=0, atol=20 * torch.finfo(dtype).eps)
    times = harness.time_on_gpu({"ours": lambda: gpsv(*system), "peer": peer}, peer.restore)
    return {
        "ours": harness.duration(times["ours"]),
        "operands, GB/s": f"{7 * system[0].nbytes / times['ours'] / 1e9:.0f}",
        "over cuSPARSE": times["peer"] / times["ours"],
    }


def report_on_gpu(seed: int | None) -> None:
    shapes = GPU_SHAPES
    if seed is not None:
        exponents = np.random.default_rng(seed).uniform((6, 12), (10, 16), (len(shapes), 2))
        shapes = (2**exponents).astype(int).tolist()
    single, _ = (
        harness.print_table(
            f"{dtype}, m x batch", {f"{m} x {n}": measure_on_gpu(m, n, dtype) for m, n in shapes}
        )
        for dtype in (torch.float32, torch.float64)
    )
    targets = harness.Targets()
    targets.speedups("over cuSPARSE", single["over cuSPARSE"], mean=2, worst=2)
    targets.finish()


def main() -> None:
    args = harness.parser(__doc__, takes_cuda=True).parse_args()
    print(harness.describe_machine(args.device))
    if args.device == "cuda":
        return report_on_gpu(args.seed)
    shapes = SHAPES if args.seed is None else draw_shapes(args.seed)
    ratios = report(shapes, torch.float32)
    report(shapes, torch.float64)

    tiny = make_system(4, 2, torch.float32)
    tiny_time = harness.time_in_turns({"ours": lambda: gpsv(*tiny)})["ours"]
    targets = harness.Targets()
    targets.speedups("over LAPACK, pentapy and JAX", ratios["over it"], mean=10, worst=5)
    targets.speedups("over Numba", ratios["over Numba"], mean=1.5, worst=0.95)
    targets.at_most(
        "with backward over forward, geometric mean",
        harness.geometric_mean(ratios["with backward"]),
        3.5,
    )
    targets.at_most("a 4 x 2 call, µs", tiny_time * 1e6, 5)
    targets.finish()


if __name__ == "__main__":
    main()
