"""Two processes of one thread each, against one process with one thread and with two.

Usage: torchrun --standalone --nproc-per-node 2 benchmarks/distributed.py
"""

import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import harness
import scipy.sparse
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import (
    DeviceMesh,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)

import torch_sparse_ascend as tsa

# The name, the function, its operands on one process and its operands on the mesh.
Case = tuple[str, Callable[..., Tensor], list[Any], list[Any]]
TURNS, CALLS = 5, 5


def laplacian(side: int) -> scipy.sparse.csr_array:
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    cube = scipy.sparse.kronsum(scipy.sparse.kronsum(line, line), line)
    return scipy.sparse.csr_array(cube, dtype="float32")


def solve(*operands: Tensor) -> Tensor:
    return torch.ops.sparse_ascend.gpsv_interleaved_batch(*operands)


def solve_with_gradients(*operands: Tensor) -> Tensor:
    leaves = [operand.detach().requires_grad_() for operand in operands]
    return torch.autograd.grad(solve(*leaves), leaves, operands[-1])[2]


def adi_step(u: Tensor) -> Tensor:
    return tsa.solve_banded([-1, 3, -1], tsa.solve_banded([-1, 3, -1], u, dim=0), dim=1)


def cases(mesh: DeviceMesh) -> Iterator[Case]:
    def spread(tensor: Tensor, axis: int | None) -> Tensor:
        placement = Replicate() if axis is None else Shard(axis)
        return distribute_tensor(tensor, mesh, [placement], src_data_rank=None)

    for m, batch in (256, 16000), (16, 16):
        operands = [torch.rand(m, batch) + 5 * (j == 2) for j in range(6)]
        shards = [spread(operand, 1) for operand in operands]
        yield f"Pentadiagonal solve, {m} x {batch}", solve, operands, shards
        yield "The same, forward and backward", solve_with_gradients, operands, shards

    a, b = torch.rand(1000, 1000) / 1000 + torch.eye(1000), torch.randn(1000, 4000)
    yield (
        "Triangular solve, 1000 x 4000 columns",
        lambda a, b: tsa.triangular_solve(a, b, upper=False),
        [a, b],
        [spread(a, None), spread(b, 1)],
    )
    u = torch.randn(2000, 2000)
    yield "ADI step, 2000² grid", adi_step, [u], [spread(u, 0)]

    A, x = tsa.SparseMatrix(laplacian(32)).packed(), torch.randn(32**3, 128)
    yield "Replicated 32³ stencil, 128 columns", lambda A, x: A @ x, [A, x], [A, spread(x, 1)]

    source, x = laplacian(160), torch.randn(160**3)
    rows = tsa.RowShardedMatrix.local_rows(len(x), mesh)
    sharded = tsa.RowShardedMatrix.from_block(source[rows.start : rows.stop], source.shape, mesh)
    both = [tsa.SparseMatrix(source).packed(), x], [sharded.packed(), spread(x, 0)]
    yield "Row-sharded 160³ stencil, `A @ x`", lambda A, x: A @ x, *both
    yield "The same, `A.T @ x`", lambda A, x: A.T @ x, *both


def seconds(function: Callable[..., Tensor], operands: list[Any], threads: int) -> float:
    """A fixed number of calls, so that the ranks stay in step."""
    torch.set_num_threads(threads)
    samples = []
    for _ in range(CALLS + 1):
        start = time.perf_counter()
        function(*operands)
        samples.append(time.perf_counter() - start)
    return median(samples[1:])


def main() -> None:
    mesh = init_device_mesh("cpu", (2,))
    is_first = mesh.get_rank() == 0
    torch.manual_seed(0)
    if is_first:
        print(harness.describe_machine())
        harness.print_header(
            "Case", "1 thread", "2 threads", "2 processes", "Over 1 thread", "Over 2 threads"
        )
    for name, function, plain, shards in cases(mesh):
        torch.testing.assert_close(function(*shards).full_tensor(), function(*plain))
        turns = torch.zeros(TURNS, 3)
        for turn in turns:
            if is_first:
                turn[1], turn[0] = seconds(function, plain, 2), seconds(function, plain, 1)
            dist.barrier()
            turn[2] = seconds(function, shards, 1)
            dist.barrier()
        dist.all_reduce(turns, dist.ReduceOp.MAX)
        times = turns.amin(0).tolist()
        if is_first:
            ratios = (f"{time / times[2]:.2f}x" for time in times[:2])
            harness.print_row(name, *map(harness.duration, times), *ratios)
    # gloo aborts if Python exits while it is still releasing a collective's tensors.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
