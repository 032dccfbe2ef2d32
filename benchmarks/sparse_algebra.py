"""Times sparse triangular solves, sums and products beside their peers. Exits with 1 on a miss."""

import operator
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import harness

# isort: split
import mkl
import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular
from sparse import Row, in_torch, race
from sparse_matrices import matrices

import torch_sparse_ascend as tsa

MAX_MULTIPLICATIONS = 10**8


def solves(matrix: sparse.csr_array) -> Row:
    """We take the whole matrix and new values at each call; the peers get just the triangle."""
    dominant = sparse.csr_array(matrix + sparse.diags_array(2 * abs(matrix).sum(1) + 1))
    A, triangle = tsa.SparseMatrix(dominant), sparse.csr_array(sparse.tril(dominant))
    plan, tensor, row = tsa.SolvePlan(A, upper=False), in_torch(triangle), Row()
    for width, label in ((1, ""), (16, "16 columns, ")):
        b = torch.rand(A.shape[0], width).squeeze(1)
        times = race(
            {
                "plan": partial(plan, A.values, b),
                "first": partial(A.solve_triangular, b, upper=False),
                "MKL": partial(mkl.PlannedSolve(triangle, False, width), b),
                "SciPy": partial(spsolve_triangular, triangle, b.numpy()),
                "torch": lambda b=b: torch.triangular_solve(
                    b.view(len(b), -1), tensor, upper=False
                )[0].squeeze(1),
            }
        )
        stock = min(times["SciPy"], times["torch"])
        row |= {"plan": harness.duration(times["plan"])} if width == 1 else {}
        row[f"{label}plan / stock"] = stock / times["plan"]
        row[f"{label}plan / MKL"] = times["MKL"] / times["plan"]
        row[f"{label}no plan / stock"] = stock / times["first"]
    return row


def arithmetic(
    operation: Callable[[Any, Any], Any], plan_type: type, *operands: sparse.csr_array
) -> Row:
    ours = [tsa.SparseMatrix(matrix) for matrix in operands]
    calls = {
        "plan": partial(plan_type(*ours), *(A.values for A in ours)),
        "first": partial(operation, *ours),
        "SciPy": partial(operation, *operands),
        "torch": partial(operation, *map(in_torch, operands)),
    }
    x = torch.rand(operands[1].shape[1])
    expected = torch.from_numpy(calls["SciPy"]() @ x.numpy())
    for name in ("plan", "first", "torch"):
        tolerance = 1e-4 * expected.abs().max().item()
        torch.testing.assert_close(calls[name]() @ x, expected, rtol=0, atol=tolerance)
    # In a virtual machine, the first ten or so large outputs can land on pages that the host lacks.
    times = harness.time_in_turns(calls, turns=7, turn_s=0.02)
    peer, stock = harness.fastest(times, ["SciPy", "torch"])
    return {
        "plan": harness.duration(times["plan"]),
        "stock": peer,
        "plan / stock": stock / times["plan"],
        "first call, in stock calls": times["first"] / stock,
    }


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--matrices", type=Path, help="a folder of Matrix Market files to add")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", category=UserWarning)
    print(harness.describe_machine())
    cases = {
        f"{name}, {matrix.nnz:,}": matrix
        for name, matrix in matrices(args.matrices, args.seed)
        if matrix.shape[0] == matrix.shape[1]
    }
    targets = harness.Targets()

    ratios = harness.print_table("solve", {name: solves(M) for name, M in cases.items()})
    for peer, goal in (("stock", 2), ("MKL", 1)):
        both = ratios[f"plan / {peer}"] + ratios[f"16 columns, plan / {peer}"]
        targets.speedups(f"planned solves over {peer}", both, mean=goal, worst=goal / 2)

    sums = {
        name: arithmetic(operator.add, tsa.SumPlan, M, sparse.csr_array(M.T))
        for name, M in cases.items()
    }
    products = {
        name: arithmetic(operator.matmul, tsa.ProductPlan, M, M)
        for name, M in cases.items()
        if np.diff(M.indptr)[M.indices].sum() <= MAX_MULTIPLICATIONS
    }
    for title, rows in (("A + A.T", sums), ("A @ A", products)):
        ratios = harness.print_table(title, rows)
        targets.speedups(f"{title}, planned", ratios["plan / stock"], mean=2, worst=2)
        targets.at_most(f"{title}, worst first call", max(ratios["first call, in stock calls"]), 3)
    targets.finish()


if __name__ == "__main__":
    main()
