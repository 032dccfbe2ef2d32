"""Removes the baselines of a batch of simulated spectra by asymmetric least squares.

The method is that of Eilers and Boelens (2005): smooth, give little weight to the points above the
result, which are peaks, and repeat. Then each corrected spectrum is denoised with the penalty that
cross-validation chooses for it. The wavenumbers are unevenly spaced, as a spectrometer's are.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

import torch_sparse_ascend as tsa

POINTS, PEAKS, ROUNDS = 1200, 9, 10
STIFFNESS, PEAK_WEIGHT = 2e6, 0.01


def simulate(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The wavenumbers, the spectra, and the baselines that are hidden in them."""
    pixel = torch.linspace(0, 1, POINTS)
    wavenumbers = 400 + 1900 * pixel - 400 * pixel**2
    centres, widths, heights = torch.rand(3, PEAKS, count, 1)
    distances = (wavenumbers - 500 - 1300 * centres) / (4 + 8 * widths)
    peaks = ((10 + 60 * heights) * (-(distances**2) / 2).exp()).sum(0)
    glow, place = torch.rand(2, count, 1)
    baselines = 200 + (40 + 60 * glow) * (-(((pixel - place) / 0.6) ** 2)).exp()
    return wavenumbers, baselines + peaks + 0.7 * torch.randn(count, POINTS), baselines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--spectra", type=int, default=256)
    parser.add_argument("--plot", type=Path, default=Path("spectra_baselines.png"))
    args = parser.parse_args()
    torch.manual_seed(0)
    wavenumbers, spectra, truth = (tensor.to(args.device) for tensor in simulate(args.spectra))

    weights = torch.ones_like(spectra)
    for step in range(ROUNDS):
        baselines = tsa.whittaker(spectra, STIFFNESS, weights, positions=wavenumbers)
        weights = torch.where(spectra > baselines, PEAK_WEIGHT, 1 - PEAK_WEIGHT)
        if step in (0, ROUNDS - 1):
            error = (baselines - truth).square().mean().sqrt()
            print(f"round {step + 1}: baseline error {error:.2f}")
    corrected = spectra - baselines
    lam = tsa.whittaker_lam(corrected, order=3, positions=wavenumbers)
    denoised = tsa.whittaker(corrected, lam, order=3, positions=wavenumbers)

    figure = Figure(figsize=(9, 6), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    x = wavenumbers.cpu()
    for i in range(min(3, args.spectra)):
        above.plot(x, spectra[i].cpu(), linewidth=0.6)
        above.plot(x, baselines[i].cpu(), "k--", linewidth=1)
        below.plot(x, denoised[i].cpu(), linewidth=0.9)
    above.set(title="Spectra, and the baselines found (dashed)", ylabel="counts")
    below.set(title="Corrected and denoised", xlabel="wavenumber (1/cm)", ylabel="counts")
    figure.savefig(args.plot, dpi=100)
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
