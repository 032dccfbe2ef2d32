"""Fits a full-covariance Gaussian by its Cholesky factor, under torch.compile.

`trmm` draws the samples and `triangular_solve` gives their likelihood.
"""

import argparse
import math

import torch
from torch import Tensor

import torch_sparse_ascend as tsa

DIMENSIONS, SAMPLES = 32, 1024


def sample(mean: Tensor, factor: Tensor, noise: Tensor) -> Tensor:
    """Rows of noise @ L^T, where L is the lower triangle of `factor`."""
    return mean + tsa.trmm(factor, noise, upper=False, left=False, transpose=True)


def negative_log_likelihood(mean: Tensor, factor: Tensor, x: Tensor) -> Tensor:
    white = tsa.triangular_solve(factor, x - mean, upper=False, left=False, transpose=True)
    constant = DIMENSIONS * math.log(2 * math.pi) / 2
    return white.square().sum(1).mean() / 2 + factor.diagonal().abs().log().sum() + constant


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    args = parser.parse_args()

    torch.manual_seed(0)
    lag = (torch.arange(DIMENSIONS)[:, None] - torch.arange(DIMENSIONS)).abs()
    covariance = 0.9**lag
    truth = torch.linspace(-1, 1, DIMENSIONS), torch.linalg.cholesky(covariance)
    true_mean, true_factor = (tensor.to(args.device) for tensor in truth)
    mean = torch.zeros(DIMENSIONS, device=args.device, requires_grad=True)
    factor = torch.eye(DIMENSIONS, device=args.device, requires_grad=True)

    @torch.compile(fullgraph=True, backend=args.backend)
    def divergence(noise: Tensor) -> Tensor:
        x = sample(true_mean, true_factor, noise)
        best = negative_log_likelihood(true_mean, true_factor, x)
        return negative_log_likelihood(mean, factor, x) - best

    optimizer = torch.optim.Adam([mean, factor], lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    for step in range(args.steps + 1):
        loss = divergence(torch.randn(SAMPLES, DIMENSIONS).to(args.device))
        if step % 80 == 0 or step == args.steps:
            print(f"step {step:3}  KL divergence {loss.item():.4f}")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    fitted = factor.detach().cpu()
    print(f"largest covariance error: {(fitted @ fitted.T - covariance).abs().max():.3f}")


if __name__ == "__main__":
    main()
