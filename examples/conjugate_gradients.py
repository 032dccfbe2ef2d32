"""Recovers the conductivities of a grid from its temperatures, through an iterative solve.

Conjugate gradients, with a symmetric Gauss-Seidel preconditioner, run without recording a graph.
The solution is differentiated implicitly: its backward pass is one more solve.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import torch_sparse_ascend as tsa

SIDE, LEAK, SOURCES = 32, 0.02, 8


def conjugate_gradients(
    A: tsa.SparseMatrix, b: Tensor, precondition: Callable[[Tensor], Tensor]
) -> tuple[Tensor, int]:
    """Solves for each column of b, and also returns the number of iterations."""
    x, residual, direction = torch.zeros_like(b), b, precondition(b)
    energy = (residual * direction).sum(0)
    for iteration in range(len(b)):
        if (residual.norm(dim=0) <= 1e-5 * b.norm(dim=0)).all():
            return x, iteration
        image = A @ direction
        step = energy / (direction * image).sum(0)
        x, residual = x + step * direction, residual - step * image
        smoothed = precondition(residual)
        energy, previous = (residual * smoothed).sum(0), energy
        direction = smoothed + energy / previous * direction
    raise RuntimeError("conjugate gradients did not converge")


class Solver:
    """For symmetric positive definite matrices of one coalesced pattern, analysed once."""

    def __init__(self, pattern: tsa.SparseMatrix) -> None:
        self.pattern, self.lower = pattern, tsa.SolvePlan(pattern, upper=False)
        row, col = pattern.indices()
        self.diagonal = (row == col).nonzero().squeeze(1)

    def solve(self, values: Tensor, b: Tensor) -> tuple[Tensor, int]:
        diagonal = values[self.diagonal, None]

        def gauss_seidel(residual: Tensor) -> Tensor:
            return self.lower(values, diagonal * self.lower(values, residual), transpose=True)

        return conjugate_gradients(self.pattern.with_values(values), b, gauss_seidel)


class ImplicitSolve(torch.autograd.Function):
    """For x = A^-1 b: grad b = A^-1 g, and grad A = -(grad b) x^T at the pattern."""

    @staticmethod
    def forward(ctx: Any, solver: Solver, values: Tensor, b: Tensor) -> Tensor:
        x, _ = solver.solve(values, b)
        ctx.solver = solver
        ctx.save_for_backward(values, x)
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        values, x = ctx.saved_tensors
        adjoint, _ = ctx.solver.solve(values, grad)
        return None, -tsa.sddmm(ctx.solver.pattern, adjoint, x.T), adjoint


def differences(device: str) -> tsa.SparseMatrix:
    """A row for each edge of the grid, with 1 and -1 at its ends."""
    nodes = torch.arange(SIDE**2).view(SIDE, SIDE)
    tail = torch.cat([nodes[:-1].flatten(), nodes[:, :-1].flatten()])
    head = torch.cat([nodes[1:].flatten(), nodes[:, 1:].flatten()])
    signs = torch.tensor([1.0, -1]).repeat_interleave(len(tail))
    entries = torch.arange(len(tail)).repeat(2), torch.cat([tail, head]), signs
    return tsa.SparseMatrix.from_coo(*entries, (len(tail), SIDE**2)).to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    D, leak = differences(args.device), LEAK * tsa.SparseMatrix(torch.eye(SIDE**2)).to(args.device)
    product, total = tsa.ProductPlan(D.T, D), tsa.SumPlan(D.T @ D, leak)
    edge = D.indices()[0]

    def assemble(log_conductivity: Tensor) -> tsa.SparseMatrix:
        """D^T C D + leak"""
        return total(product(D.values, log_conductivity.exp()[edge] * D.values).values, leak.values)

    truth = torch.linspace(0, 20, D.shape[0]).sin().to(args.device)
    heat = torch.randn(SIDE**2, SOURCES).to(args.device)
    A = assemble(truth)
    solver = Solver(A)
    observed, iterations = solver.solve(A.values, heat)
    _, plain_iterations = conjugate_gradients(A, heat, lambda residual: residual)
    print(f"iterations: {iterations} preconditioned, {plain_iterations} plain")

    guess = torch.zeros_like(truth, requires_grad=True)

    def misfit(temperature: Tensor) -> Tensor:
        return (D @ (temperature - observed)).square().mean()

    def loss() -> Tensor:
        return misfit(ImplicitSolve.apply(solver, assemble(guess).values, heat))

    dense = torch.linalg.solve(assemble(guess).to_dense().cpu().double(), heat.cpu().double())
    (expected,) = torch.autograd.grad(misfit(dense.float().to(args.device)), guess)
    (implicit,) = torch.autograd.grad(loss(), guess)
    error = (implicit - expected).norm() / expected.norm()
    print(f"gradient error against a dense solve: {error:.1e}")

    optimizer = torch.optim.Adam([guess], lr=0.1)
    for step in range(args.steps + 1):
        if step % 20 == 0 or step == args.steps:
            print(f"step {step:3}  conductivity error {(guess - truth).abs().mean().item():.3f}")
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


if __name__ == "__main__":
    main()
