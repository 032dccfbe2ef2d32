"""Recovers the conductivity of a plate from one temperature field, on a grid that ranks share.

The field is sharded by rows of the grid. ADI steps evolve it, and gradients through them fit the
conductivity. Then conjugate gradients find the steady state, with a matrix of which each rank
builds only its own rows.

Usage: torchrun --standalone --nproc-per-node 2 examples/sharded_heat.py [--device npu]
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor, init_device_mesh, ones

import torch_sparse_ascend as tsa


def evolve(u: Tensor, r: Tensor | float, steps: int = 4) -> Tensor:
    """Peaceman-Rachford steps. The solves move the shards from rows to columns and back."""
    for _ in range(steps):
        for dim in 0, 1:
            explicit = tsa.banded_matvec([r, 1 - 2 * r, r], u, dim=1 - dim)
            u = tsa.solve_banded([-r, 1 + 2 * r, -r], explicit, dim=dim)
    return u


def fit_conductivity(side: int, steps: int, mesh: DeviceMesh) -> float:
    start = distribute_tensor(torch.randn(side, side), mesh, [Shard(0)])
    observed = evolve(start, 0.3)
    # A plain parameter counts as replicated: every rank gets the whole gradient.
    r = torch.tensor(0.1, device=mesh.device_type, requires_grad=True)
    optimizer = torch.optim.Rprop([r], lr=0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        (evolve(start, r) - observed).square().sum().backward()
        optimizer.step()
    return r.item()


def laplacian(side: int, mesh: DeviceMesh) -> tsa.RowShardedMatrix:
    rows = tsa.RowShardedMatrix.local_rows(side**2, mesh)
    cell = torch.arange(rows.start, rows.stop, device=mesh.device_type)[:, None]
    i = cell // side + cell.new_tensor([-1, 0, 0, 0, 1])
    j = cell % side + cell.new_tensor([0, -1, 0, 1, 0])
    row, col = torch.broadcast_tensors(cell, i * side + j)
    values = torch.where(row == col, 4.0, -1.0)
    inside = (i >= 0) & (i < side) & (j >= 0) & (j < side)
    entries = row[inside], col[inside], values[inside]
    return tsa.RowShardedMatrix.from_coo(*entries, (side**2, side**2), mesh)


def dot(u: Tensor, v: Tensor) -> float:
    return (u * v).sum().full_tensor().item()


def conjugate_gradients(A: tsa.RowShardedMatrix, b: Tensor) -> Tensor:
    x, residual, direction = torch.zeros_like(b), b, b
    size = first_size = dot(b, b)
    while size > 1e-10 * first_size:
        image = A @ direction
        step = size / dot(direction, image)
        x, residual = x + step * direction, residual - step * image
        size, previous = dot(residual, residual), size
        direction = residual + size / previous * direction
    return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="the type of device of each rank")
    parser.add_argument("--side", type=int, default=45)
    parser.add_argument("--steps", type=int, default=25)
    options = parser.parse_args()
    mesh = init_device_mesh(options.device, (int(os.environ["WORLD_SIZE"]),))
    torch.manual_seed(0)

    r = fit_conductivity(options.side, options.steps, mesh)
    A = laplacian(options.side, mesh).packed()
    heating = ones(A.shape[0], device_mesh=mesh, placements=[Shard(0)])
    error = A @ conjugate_gradients(A, heating) - heating
    relative = (dot(error, error) / A.shape[0]) ** 0.5
    if mesh.get_rank() == 0:
        print(f"{mesh.size()} ranks. Fitted conductivity: {r:.4f} (true: 0.3)")
        print(f"Steady-state residual: {relative:.1e}")
        print(f"Entries of x received in a product: {A.traffic[1]} of {A.shape[1]}")
    dist.barrier()
    dist.destroy_process_group()
    # A gloo thread that releases a tensor while Python shuts down aborts the process.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
