"""Times the smoother on the CPU, in float32. Exits with 1 if a target is missed."""

from functools import partial

import harness

# isort: split
import numpy as np
import torch
import whitsmooth_rust
from scipy.linalg import solveh_banded

import torch_sparse_ascend as tsa

SHAPES = [(46, 100_000), (365, 4001), (2000, 500), (5003, 64), (20_000, 8), (2284, 1), (10**6, 1)]
LAM = 1000.5


def scipy_smoother(y: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """Float64, and a matrix for each series as missing values require, as one long band."""
    is_measured = ~np.isnan(y)
    lower = np.repeat(penalty[:, None], len(y), 1)
    lower[0] += is_measured
    rhs = np.where(is_measured, y, 0).ravel()
    z = solveh_banded(lower.reshape(3, -1), rhs, True, True, lower=True, check_finite=False)
    return z.reshape(y.shape)


def penalty_bands(m: int) -> np.ndarray:
    lower = np.zeros((3, m))
    for i, left in enumerate((1, -2, 1)):
        for j, right in enumerate((1, -2, 1)[i:]):
            lower[j, i : m - 2 + i] += LAM * left * right
    return lower


def measure(m: int, batch: int) -> dict[str, float | str]:
    y = torch.randn(batch, m).masked_fill(torch.rand(batch, m) < 0.05, torch.nan)
    lam, weights = torch.tensor(LAM), torch.rand(batch, m) + 0.5
    x = np.arange(m, dtype=np.float32)
    # Its divided differences are half of our second differences.
    rust = partial(whitsmooth_rust.whittaker_solve_f32, x, y.numpy(), lam=4 * LAM)
    peers = {"whitsmooth": rust, "SciPy": partial(scipy_smoother, y.numpy(), penalty_bands(m))}
    for peer in peers.values():
        np.testing.assert_allclose(peer(), tsa.whittaker(y, LAM), rtol=0, atol=0.01)
    times = harness.time_in_turns(
        {
            "ours": partial(tsa.whittaker, y, LAM),
            "backward": harness.with_backward(tsa.whittaker, y, lam),
            "weighted": partial(tsa.whittaker, y, LAM, weights),
            "weighted backward": harness.with_backward(tsa.whittaker, y, lam, weights),
            "choice": partial(tsa.whittaker_lam, y),
            **peers,
        },
        turns=3,
    )
    return {
        "ours": harness.duration(times["ours"]),
        **{f"over {name}": times[name] / times["ours"] for name in peers},
        "with backward": times["backward"] / times["ours"],
        "with weights too": times["weighted backward"] / times["weighted"],
        "whittaker_lam": times["choice"] / times["ours"],
    }


def main() -> None:
    seed, shapes = harness.parser(__doc__).parse_args().seed, SHAPES
    if seed is not None:
        rng = np.random.default_rng(seed)
        lengths = (10 ** rng.uniform(1.6, 6, 7)).astype(int)
        shapes = [(m, max(int(10 ** rng.uniform(5, 6.5)) // m, 1)) for m in sorted(lengths)]
    print(harness.describe_machine())
    rows = harness.print_table("m x batch", {f"{m} x {n}": measure(m, n) for m, n in shapes})
    targets = harness.Targets()
    targets.at_least(
        "over the faster peer, worst case", min(rows["over whitsmooth"] + rows["over SciPy"]), 2
    )
    for column in "with backward", "with weights too":
        targets.at_most(f"{column}, geometric mean", harness.geometric_mean(rows[column]), 3.5)
        targets.at_most(f"{column}, worst case", max(rows[column]), 3.5)
    targets.finish()


if __name__ == "__main__":
    main()
