"""Learns the penalty of a Whittaker smoother for the weekly Mauna Loa CO2 record.

Each series of the batch hides other weeks, and gradient descent on the penalty lowers the error on
those. It runs in float32, on the NPU if there is one. With --smoother=gpsv it trains through the
pentadiagonal solve itself, which float32 allows at penalties as small as these.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.linalg import solveh_banded
from torch import Tensor

import torch_sparse_ascend as tsa

SPLITS = 64
HELD_OUT_SHARE = 0.2
FIRST_PENALTY = 3000.0


def read_record() -> tuple[np.ndarray, np.ndarray]:
    path = Path(__file__).parent / "data" / "co2.csv"
    table = np.genfromtxt(path, delimiter=",", skip_header=1, dtype="datetime64[D],f8")
    return table["f0"], table["f1"]


def smooth_with_scipy(y: np.ndarray, lam: float) -> np.ndarray:
    """The usual bands, W + lam D'D, which need float64."""
    stencil, lower = [1, -2, 1], np.zeros((3, len(y)))
    for i, left in enumerate(stencil):
        for j, right in enumerate(stencil[i:]):
            lower[j, i : len(y) - 2 + i] += lam * left * right
    lower[0] += ~np.isnan(y)
    return solveh_banded(lower, np.nan_to_num(y), lower=True)


def smooth_with_gpsv(y: Tensor, lam: Tensor) -> Tensor:
    """Solves (W + lam D'D) z = W y, with the weeks on the first axis, as the op takes them."""
    weights = (~y.isnan()).to(y.dtype).T
    # D has a row centred on every week but the first and the last.
    week = torch.arange(-1, len(weights) + 1, device=y.device)[:, None]
    penalty = lam * ((week > 0) & (week < len(weights) - 1))
    before, here, after = penalty[:-2], penalty[1:-1], penalty[2:]
    diagonal = weights + before + 4 * here + after
    bands = before, -2 * (before + here), diagonal, -2 * (here + after), after
    # Taking the level out saves a digit.
    level = y.nan_to_num().sum() / weights.sum()
    b = (y - level).nan_to_num().T
    return torch.ops.sparse_ascend.gpsv_interleaved_batch(*bands, b).T + level


SMOOTHERS = {"whittaker": tsa.whittaker, "gpsv": smooth_with_gpsv}


def held_out_rmse(
    smooth: Callable[[Tensor, Tensor], Tensor], y: Tensor, is_hidden: Tensor, lam: Tensor
) -> Tensor:
    """`is_hidden` is [splits, weeks]. NaN marks a missing value."""
    smoothed = smooth(torch.where(is_hidden, math.nan, y), lam)
    errors = torch.where(is_hidden, smoothed - y, 0)
    return (errors.square().sum() / is_hidden.sum()).sqrt()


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


def has_npu() -> bool:
    return hasattr(torch, "npu") and torch.npu.is_available()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--smoother", choices=SMOOTHERS, default="whittaker")
    parser.add_argument("--device", default="npu" if has_npu() else "cpu")
    parser.add_argument("--plot", type=Path, default=Path("co2_smoother.png"))
    args = parser.parse_args()

    weeks, co2 = read_record()
    measured = torch.tensor(~np.isnan(co2))
    draws = torch.rand(SPLITS, len(co2), generator=torch.Generator().manual_seed(0))
    y, is_hidden = torch.tensor(co2).float(), measured & (draws < HELD_OUT_SHARE)
    y, is_hidden = y.to(args.device), is_hidden.to(args.device)
    print(f"{measured.sum()} of {len(co2)} weeks measured, {SPLITS} splits, on {args.device}.")
    print("Compiling...", flush=True)

    log_lam = y.new_tensor(math.log(FIRST_PENALTY), requires_grad=True)
    optimizer = torch.optim.Adam([log_lam], lr=0.3, betas=(0.5, 0.8))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    backend = "aot_eager" if args.device == "npu" else "inductor"
    objective = torch.compile(held_out_rmse, fullgraph=True, backend=backend)
    for step in range(args.steps + 1):
        lam = log_lam.exp()
        error = objective(SMOOTHERS[args.smoother], y, is_hidden, lam)
        if step % 10 == 0 or step == args.steps:
            print(f"step {step:3}  lam {lam.item():8.2f}  held-out RMSE {error.item():.4f} ppm")
        optimizer.zero_grad()
        error.backward()
        optimizer.step()
        schedule.step()

    def fit(lam: float) -> np.ndarray:
        return tsa.whittaker(y, lam).cpu().numpy()

    learned = lam.item()
    difference = np.abs(fit(learned) - smooth_with_scipy(co2, learned)).max()
    print(f"Largest difference from SciPy: {difference:.1e} ppm")
    labels = {
        f"start, lam = {FIRST_PENALTY:g}": FIRST_PENALTY,
        f"learned, lam = {learned:.3g}": learned,
    }
    plot(weeks, co2, {label: fit(lam) for label, lam in labels.items()}, args.plot)
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
