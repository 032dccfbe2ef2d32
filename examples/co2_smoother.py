"""Learns the penalty of a Whittaker smoother for the weekly Mauna Loa CO2 record.

The smoother minimises sum(w * (z - y)^2) + lam * sum(diff(z, 2)^2), which is the pentadiagonal
system (W + lam D'D) z = W y. Each system of the batch hides other weeks, and gradient descent on
lam lowers the error on those.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.linalg import solveh_banded
from torch import Tensor

import torch_sparse_ascend  # noqa: F401

SPLITS = 64
HELD_OUT_SHARE = 0.2
FIRST_PENALTY = 3000.0


def read_record() -> tuple[np.ndarray, np.ndarray]:
    path = Path(__file__).parent / "data" / "co2.csv"
    table = np.genfromtxt(path, delimiter=",", skip_header=1, dtype="datetime64[D],f8")
    return table["f0"], table["f1"]


def penalty_bands(m: int) -> np.ndarray:
    """The five bands of D'D, indexed by row, where D takes second differences."""
    stencil = [1, -2, 1]
    bands = np.zeros((5, m))
    for i, left in enumerate(stencil):
        for j, right in enumerate(stencil):
            bands[2 + j - i, i : m - 2 + i] += left * right
    return bands


def smooth(y: Tensor, weights: Tensor, lam: Tensor, penalty: Tensor) -> Tensor:
    """`weights` is [m, splits]. The other bands, [m, 1], are shared by all splits."""
    ds, dl, d, du, dw = (lam * penalty).unbind()
    return torch.ops.sparse_ascend.gpsv_interleaved_batch(ds, dl, d + weights, du, dw, weights * y)


def held_out_rmse(y: Tensor, kept: Tensor, hidden: Tensor, lam: Tensor, penalty: Tensor) -> Tensor:
    errors = smooth(y, kept, lam, penalty) - y
    return ((hidden * errors.square()).sum() / hidden.sum()).sqrt()


def plot(weeks: np.ndarray, co2: np.ndarray, curves: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, shown in zip(figure.subplots(1, 2), (slice(None), slice(250, 400)), strict=True):
        axes.plot(weeks[shown], co2[shown], ".", color="0.6", markersize=3, label="measured")
        for label, curve in curves.items():
            axes.plot(weeks[shown], curve[shown], linewidth=1, label=label)
        axes.set_ylabel("CO₂ (ppm)")
    figure.axes[0].legend()
    figure.autofmt_xdate()
    figure.suptitle("Weekly CO₂ at Mauna Loa, and a detail with missing weeks")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    parser.add_argument("--plot", type=Path, default=Path("co2_smoother.png"))
    args = parser.parse_args()

    def column(array: np.ndarray) -> Tensor:
        return torch.tensor(array[..., None], dtype=getattr(torch, args.dtype)).to(args.device)

    weeks, co2 = read_record()
    # The smoother keeps a constant, so the mean need not take up precision.
    level, measured, bands = np.nanmean(co2), ~np.isnan(co2), penalty_bands(len(co2))
    centred = np.nan_to_num(co2 - level)
    y, weights, penalty = column(centred), column(measured), column(bands)
    generator = torch.Generator().manual_seed(0)
    draws = torch.rand(len(co2), SPLITS, generator=generator).to(args.device)
    hidden = weights * (draws < HELD_OUT_SHARE)
    print(
        f"{measured.sum()} of {len(co2)} weeks measured, {SPLITS} splits. Compiling...", flush=True
    )

    log_lam = y.new_tensor(math.log(FIRST_PENALTY), requires_grad=True)
    optimizer = torch.optim.Adam([log_lam], lr=0.3, betas=(0.5, 0.8))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    objective = torch.compile(held_out_rmse, fullgraph=True, backend=args.backend)
    for step in range(args.steps + 1):
        lam = log_lam.exp()
        error = objective(y, weights - hidden, hidden, lam, penalty)
        if step % 10 == 0 or step == args.steps:
            print(f"step {step:3}  lam {lam.item():8.2f}  held-out RMSE {error.item():.4f} ppm")
        optimizer.zero_grad()
        error.backward()
        optimizer.step()
        schedule.step()

    def fit(lam: float) -> np.ndarray:
        return smooth(y, weights, y.new_tensor(lam), penalty).cpu().double().numpy()[:, 0] + level

    learned = lam.item()
    lower = learned * bands[2:] + np.outer([1, 0, 0], measured)
    difference = np.abs(fit(learned) - level - solveh_banded(lower, centred, lower=True)).max()
    print(f"Largest difference from SciPy: {difference:.1e} ppm")
    labels = {
        f"start, lam = {FIRST_PENALTY:g}": FIRST_PENALTY,
        f"learned, lam = {learned:.3g}": learned,
    }
    plot(weeks, co2, {label: fit(lam) for label, lam in labels.items()}, args.plot)
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
