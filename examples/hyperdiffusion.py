"""Steps periodic hyperdiffusion by ADI, and recovers its coefficient by gradient descent.

The equation is u_t = -nu (u_xxxx + u_yyyy). Each step is implicit along one axis and then the
other, and all steps share one factor per axis.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

import torch_sparse_ascend as tsa

ROWS, COLUMNS, STEPS = 96, 128, 10
TRUE_NU, FIRST_GUESS = 3.0, 0.2  # in units of grid spacing^4 per step
FOURTH_DIFFERENCE = (1, -4, 6, -4, 1)


def simulate(u: Tensor, nu: Tensor) -> Tensor:
    """Peaceman-Rachford: half a step explicit along one axis and implicit along the other."""
    half_step = [nu / 2 * weight for weight in FOURTH_DIFFERENCE]
    explicit = [int(j == 2) - band for j, band in enumerate(half_step)]
    along_y, along_x = (
        tsa.factor_banded(
            [(int(j == 2) + band).expand(u.shape[dim]) for j, band in enumerate(half_step)],
            dim=dim,
            periodic=True,
        )
        for dim in (0, 1)
    )
    for _ in range(STEPS):
        u = along_y.solve(tsa.banded_matvec(explicit, u, dim=1, periodic=True))
        u = along_x.solve(tsa.banded_matvec(explicit, u, dim=0, periodic=True))
    return u


def simulate_by_fft(u: np.ndarray, nu: float) -> np.ndarray:
    """The same scheme, which only scales each Fourier mode."""
    rates = [nu / 2 * (2 * np.sin(np.pi * np.fft.fftfreq(n))) ** 4 for n in u.shape]
    gain = np.outer(*((1 - rate) / (1 + rate) for rate in rates))
    return np.fft.ifft2(np.fft.fft2(u) * gain**STEPS).real


def plot(fields: dict[str, np.ndarray], history: list[float], path: Path) -> None:
    figure = Figure(figsize=(12, 3), layout="constrained")
    *pictures, curve = figure.subplots(1, 3)
    for axes, (title, field) in zip(pictures, fields.items(), strict=True):
        axes.imshow(field, cmap="RdBu_r")
        axes.set(title=title, xticks=[], yticks=[])
    curve.plot(history, label="estimate")
    curve.axhline(TRUE_NU, color="0.5", linestyle=":", label="true")
    curve.set(title="Recovering nu", xlabel="gradient step")
    curve.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=80, help="of gradient descent")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plot", type=Path, default=Path("hyperdiffusion.png"))
    args = parser.parse_args()

    noise = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), dtype=np.float32)
    observed = simulate_by_fft(noise.astype(np.float64), TRUE_NU)
    start, target = (torch.tensor(field).float().to(args.device) for field in (noise, observed))
    by_adi = simulate(start, start.new_tensor(TRUE_NU))
    print(f"Largest difference from the FFT solution: {(by_adi - target).abs().max().item():.1e}")

    log_nu = start.new_tensor(math.log(FIRST_GUESS), requires_grad=True)
    optimizer = torch.optim.Adam([log_nu], lr=0.2, betas=(0.5, 0.8))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    history = []
    for step in range(args.steps + 1):
        loss = (simulate(start, log_nu.exp()) - target).square().mean()
        history.append(log_nu.exp().item())
        if step % 20 == 0 or step == args.steps:
            print(f"step {step:3}  nu {history[-1]:.4f}  misfit {loss.item():.2e}")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    plot({"Start": noise, f"After {STEPS} steps": by_adi.cpu().numpy()}, history, args.plot)
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
