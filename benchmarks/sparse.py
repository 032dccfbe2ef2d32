"""Times the sparse products beside their peers. Exits with 1 if a target is missed."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from operator import matmul
from pathlib import Path

import harness

# isort: split
import torch
from scipy.sparse import csr_array
from sparse_matrices import matrices
from torch import Tensor

import torch_sparse_ascend as tsa

ops = torch.ops.sparse_ascend
WIDTHS = (8, 24, 128)
Row = dict[str, float | str]


def arrays_of(matrix: csr_array) -> list[Tensor]:
    return [torch.from_numpy(array) for array in (matrix.indptr, matrix.indices, matrix.data)]


def in_torch(matrix: csr_array) -> Tensor:
    return torch.sparse_csr_tensor(*arrays_of(matrix), matrix.shape, check_invariants=False)


def peers(matrix: csr_array, x: Tensor) -> dict[str, harness.Call]:
    # Here, so that a run on a GPU does not need it.
    import mkl

    return {
        "torch": partial(matmul, in_torch(matrix), x),
        "SciPy": partial(matmul, matrix, x.numpy()),
        "MKL": partial(matmul, mkl.PlannedMatrix(matrix, x[0].numel()), x),
    }


def race(calls: Mapping[str, harness.Call]) -> dict[str, float]:
    first, *others = (torch.as_tensor(call()) for call in calls.values())
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=1e-4 * first.abs().max().item())
    return harness.time_on_gpu(calls) if first.is_cuda else harness.time_in_turns(calls, turns=3)


def vector_products(matrix: csr_array) -> Row:
    A, x, g = tsa.SparseMatrix(matrix), torch.rand(matrix.shape[1]), torch.rand(matrix.shape[0])
    packed, arrays = A.packed(), (*arrays_of(matrix), matrix.shape)
    plain = race(
        peers(matrix, x)
        | {
            "op": partial(ops.spmv, *arrays, x),
            "unpacked": partial(matmul, A, x),
            "packed": partial(matmul, packed, x),
        }
    )
    transposed = race(peers(csr_array(matrix.T), g) | {"packed": lambda: packed.T @ g})
    stock, stock_t = (min(times["torch"], times["SciPy"]) for times in (plain, transposed))
    stream = partial(torch.sum, torch.ones(2 * matrix.nnz + len(x) + 2 * len(g)))
    others = harness.time_in_turns(
        {"build": lambda: tsa.SparseMatrix(matrix).packed(), "stream": stream}, turns=3
    )
    return {
        "op": harness.duration(plain["op"]),
        "packed": harness.duration(plain["packed"]),
        "streaming CSR": harness.duration(others["stream"]),
        "op / stock": stock / plain["op"],
        "unpacked / op": plain["op"] / plain["unpacked"],
        "packed / stock": stock / plain["packed"],
        "transposed / stock": stock_t / transposed["packed"],
        "packed / MKL": plain["MKL"] / plain["packed"],
        "transposed / MKL": transposed["MKL"] / transposed["packed"],
        "build, in ops": others["build"] / plain["op"],
        "build, in packed": others["build"] / plain["packed"],
    }


def matrix_products(matrix: csr_array) -> Row:
    packed, row = tsa.SparseMatrix(matrix).packed(), Row()
    for width in WIDTHS:
        x = torch.rand(matrix.shape[1], width)
        times = race(peers(matrix, x) | {"ours": partial(matmul, packed, x)})
        row[f"{width} columns"] = (
            harness.fastest(times, ["torch", "SciPy", "MKL"])[1] / times["ours"]
        )
    return row


def training(matrix: csr_array, device: str = "cpu") -> Row:
    A = tsa.SparseMatrix(matrix).to(device)
    (row, col), rows = A.indices(), A.shape[0]
    values, x, g = A.values.clone(), torch.rand(A.shape[1]).to(device), torch.rand(rows).to(device)
    leaves = values.requires_grad_(), x.requires_grad_()

    def step(product: Callable[[], Tensor]) -> harness.Call:
        return lambda: torch.autograd.grad(product(), leaves, g)[0]

    times = race(
        {
            "peer": step(
                lambda: x.new_zeros(rows).index_add(0, row, values * x.index_select(0, col))
            ),
            "ours": step(lambda: A.with_values(values) @ x),
        }
    )
    return {"step": harness.duration(times["ours"]), "training": times["peer"] / times["ours"]}


def other_types(matrix: csr_array) -> Row:
    """Times over those of float32 with int32 indices."""
    crow, col, values = arrays_of(matrix)
    x, calls = torch.rand(matrix.shape[1]), {}
    calls["op int64"] = partial(ops.spmv, crow.long(), col.long(), values, matrix.shape, x)
    for name in ("float32", "float64", "float16", "bfloat16"):
        typed, typed_x = values.to(getattr(torch, name)), x.to(getattr(torch, name))
        packed = tsa.SparseMatrix.from_csr(crow, col, typed, matrix.shape).packed()
        calls[f"op {name}"] = partial(ops.spmv, crow, col, typed, matrix.shape, typed_x)
        calls[f"packed {name}"] = partial(matmul, packed, typed_x)
    times = harness.time_in_turns(calls, turns=3)
    return {
        name: time / times[f"{name.split()[0]} float32"]
        for name, time in sorted(times.items())
        if "float32" not in name
    }


def products_on_gpu(matrix: csr_array) -> Row:
    import cusparse

    A, x = tsa.SparseMatrix(matrix).to("cuda"), torch.rand(matrix.shape[1], device="cuda")
    arrays = [array.cuda() for array in arrays_of(matrix)]
    times = race(
        {
            "peer": cusparse.Spmv(matrix, x),
            "op": partial(ops.spmv, *arrays, matrix.shape, x),
            "packed": partial(matmul, A.packed(), x),
        }
    )
    least_bytes = sum(array.nbytes for array in arrays) + 4 * sum(matrix.shape)
    return {
        "op": harness.duration(times["op"]),
        "operands, GB/s": f"{least_bytes / times['op'] / 1e9:.0f}",
        "op / cuSPARSE": times["peer"] / times["op"],
        "packed / cuSPARSE": times["peer"] / times["packed"],
    } | training(matrix, "cuda")


def report_on_gpu(cases: list[tuple[str, csr_array]]) -> None:
    rows = {f"{name}, {matrix.nnz:,}": products_on_gpu(matrix) for name, matrix in cases}
    ratios, targets = harness.print_table("matrix, entries", rows), harness.Targets()
    for what, column, target in [
        ("the op over cuSPARSE", "op / cuSPARSE", 1),
        ("training over index_add", "training", 4),
    ]:
        targets.at_least(f"{what}, geometric mean", harness.geometric_mean(ratios[column]), target)
    targets.finish()


def main() -> None:
    parser = harness.parser(__doc__, takes_cuda=True)
    parser.add_argument("--matrices", type=Path, help="a folder of Matrix Market files to add")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    print(harness.describe_machine(args.device))

    cases = list(matrices(args.matrices, args.seed))
    if args.device == "cuda":
        return report_on_gpu(cases)
    ratios = defaultdict(list)
    for measures in ([vector_products], [matrix_products, training], [other_types]):
        rows = {
            f"{name}, {matrix.nnz:,}": {
                k: v for measure in measures for k, v in measure(matrix).items()
            }
            for name, matrix in cases
        }
        ratios |= harness.print_table("matrix, entries", rows)

    targets = harness.Targets()
    targets.speedups("the op over torch and SciPy", ratios["op / stock"], mean=1.3, worst=0.9)
    both_ways = ratios["packed / stock"] + ratios["transposed / stock"]
    targets.speedups("packed over torch and SciPy", both_ways, mean=2, worst=1)
    both_ways = ratios["packed / MKL"] + ratios["transposed / MKL"]
    targets.speedups("packed over MKL", both_ways, mean=1.25, worst=0.8)
    wide = [ratio for width in WIDTHS for ratio in ratios[f"{width} columns"]]
    targets.speedups("8 to 128 columns over all three", wide, mean=1.5, worst=1)
    targets.speedups("training over index_add", ratios["training"], mean=4, worst=2)
    targets.at_least("unpacked over the op, within noise", min(ratios["unpacked / op"]), 0.95)
    targets.at_most("building and packing in ops, worst case", max(ratios["build, in ops"]), 60)
    targets.finish()


if __name__ == "__main__":
    main()
