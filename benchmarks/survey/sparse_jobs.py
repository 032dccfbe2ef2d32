"""The sparse functions. At scale 1 each matrix has about 4,000 entries."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular
from torch import Tensor

import torch_sparse_ascend as tsa
from torch_sparse_ascend._self_check import stock

from .job import Job, Setting

ops = torch.ops.sparse_ascend


class Matrix:
    """Like a mesh's: rows of 1 to 15 entries, near the diagonal, which dominates."""

    def __init__(self, setting: Setting) -> None:
        self.m = m = setting.about(500 * setting.scale)
        row = np.repeat(np.arange(m), setting.rng.integers(15, size=m))
        col = (row + setting.rng.normal(0, m**0.5, len(row)).astype(int)) % m
        pattern = sparse.csr_array((np.ones(len(row)), (row, col)), (m, m)) + sparse.eye_array(m)
        self.crow, self.col = (
            torch.tensor(a).to(setting.index) for a in (pattern.indptr, pattern.indices)
        )
        self.row = torch.repeat_interleave(self.crow.diff())
        self.values = setting.numbers(pattern.nnz, scale=0.1, shift=2 * (self.row == self.col))
        self.ours = tsa.SparseMatrix.from_csr(self.crow, self.col, self.values, (m, m))
        self.indices = self.ours.indices()

    def having(self, values: Tensor) -> tsa.SparseMatrix:
        """Like the prepared peers, we build no new matrix for the values that we already have."""
        return self.ours if values is self.values else self.ours.with_values(values)

    def in_csr(self, values: Tensor) -> Tensor:
        size = self.ours.shape
        return torch.sparse_csr_tensor(self.crow, self.col, values, size, check_invariants=False)

    def in_coo(self, values: Tensor) -> Tensor:
        return torch.sparse_coo_tensor(
            self.indices, values, self.ours.shape, is_coalesced=True, check_invariants=False
        )

    def in_scipy(self, values: Tensor) -> sparse.csr_array:
        arrays = values.contiguous().numpy(), self.col.numpy(), self.crow.numpy()
        return sparse.csr_array(arrays, self.ours.shape)

    def job(self, *args: Any, **kwargs: Any) -> Job:
        index_bytes = 4 * (self.m + len(self.col))
        return Job(f"{len(self.col):,} entries", *args, index_bytes=index_bytes, **kwargs)


def product(setting: Setting, width: int = 1, form: str = "plain") -> Job:
    A, is_transposed = Matrix(setting), form in ("transposed", "left")
    x = setting.numbers(*((A.m,) if width == 1 else (A.m, setting.about(width))))
    x = x.T.contiguous() if form == "left" else x

    row, col = A.indices.flip(0) if is_transposed else A.indices

    def apply(matrix: Any, x: Any) -> Any:
        if form == "transposed":
            matrix = matrix.t() if isinstance(matrix, Tensor) else matrix.T
        return x @ matrix if form == "left" else matrix @ x

    def gathered(values: Tensor, x: Tensor) -> Tensor:
        out = stock.spmm(row, col, A.m, values, x.T if form == "left" else x)
        return out.T if form == "left" else out

    def op(values: Tensor, x: Tensor) -> Tensor:
        function = ops.spmv if width == 1 else ops.spmm
        return function(A.crow, A.col, values, (A.m, A.m), x, transpose=is_transposed)

    def ours(values: Tensor, x: Tensor) -> Tensor:
        return apply(A.having(values), x)

    peers = {"index_add": gathered}
    if width > 1 and form == "plain":
        peers["torch.sparse.mm"] = lambda values, x: torch.sparse.mm(A.in_csr(values), x, "sum")
    prepared = {
        "torch": lambda values, x: partial(apply, A.in_csr(values.contiguous()), x),
        "SciPy": lambda values, x: partial(apply, A.in_scipy(values), x.numpy()),
    }
    flops = 2 * len(A.col) * x.numel() / A.m
    if form != "packed":
        return A.job(
            [A.values, x], ours, peers, prepared, None if form == "left" else op, flops=flops
        )
    peers, prepared = (
        {name: lambda x, f=f: f(A.values.to(x.dtype), x) for name, f in functions.items()}
        for functions in (peers, prepared)
    )
    return A.job([x], partial(operator.matmul, A.ours.packed()), peers, prepared, flops=flops)


def scaled_product(setting: Setting) -> Job:
    A = Matrix(setting)
    return A.job(
        [setting.numbers(A.m), setting.numbers(A.m)],
        partial(tsa.spmv, A.ours, alpha=2.0, beta=0.5),
        {"index_add": lambda x, y: 2 * stock.spmm(*A.indices, A.m, A.values, x) + 0.5 * y},
        {
            "torch": lambda x, y: partial(
                torch.addmv, y, A.in_csr(A.values.to(x.dtype)), x, alpha=2, beta=0.5
            )
        },
        partial(ops.spmv, A.crow, A.col, A.values, (A.m, A.m), alpha=2.0, beta=0.5),
    )


def sddmm(setting: Setting) -> Job:
    A, depth = Matrix(setting), setting.about(24)

    def in_torch(a: Tensor, b: Tensor) -> Callable[[], Any]:
        pattern = A.in_csr(A.values.to(a.dtype))
        return lambda: torch.sparse.sampled_addmm(pattern, a, b, beta=0).values()

    return A.job(
        [setting.numbers(A.m, depth), setting.numbers(A.m, depth).T],
        partial(tsa.sddmm, A.ours),
        {"gathers": partial(stock.sddmm, *A.indices)},
        {"torch": in_torch},
        partial(ops.sddmm, A.crow, A.col),
        flops=2 * len(A.col) * depth,
    )


def solve(setting: Setting, is_planned: bool) -> Job:
    A = Matrix(setting)

    def triangle(values: Tensor) -> sparse.csr_array:
        return sparse.csr_array(sparse.tril(A.in_scipy(values)))

    def in_torch(values: Tensor, b: Tensor) -> Callable[[], Any]:
        matrix, column = A.in_csr(values.contiguous()), b.contiguous()[:, None]
        return lambda: torch.triangular_solve(column, matrix, upper=False)[0][:, 0]

    def unplanned(values: Tensor, b: Tensor) -> Tensor:
        return A.having(values).solve_triangular(b, upper=False)

    prepared = {
        "torch": in_torch,
        "SciPy": lambda values, b: partial(spsolve_triangular, triangle(values), b.numpy()),
    }
    ours = tsa.SolvePlan(A.ours, upper=False) if is_planned else unplanned
    return A.job([A.values, setting.numbers(A.m)], ours, {}, prepared, compiles=is_planned)


def arithmetic(setting: Setting, operation: Callable[..., Any], plan: type | None = None) -> Job:
    """With A's transpose, in CSR order, as the second operand."""
    A = Matrix(setting)
    B = A.ours.T.coalesce()
    indices = B.indices()

    def operands(a: Tensor, b: Tensor) -> tuple[tsa.SparseMatrix, tsa.SparseMatrix]:
        return A.having(a), B if b is B.values else B.with_values(b)

    def in_coo(a: Tensor, b: Tensor) -> Tensor:
        second = torch.sparse_coo_tensor(
            indices, b, B.shape, is_coalesced=True, check_invariants=False
        )
        return (torch.sparse.mm if operation is operator.matmul else operation)(
            A.in_coo(a), second
        ).coalesce()

    def in_scipy(*values: Tensor) -> Callable[[], Any]:
        arrays = [(M.values.numpy(), M.indices().int().numpy()) for M in operands(*values)]
        return partial(operation, *(sparse.csr_array(pair, B.shape) for pair in arrays))

    prepared = {
        "torch": lambda *values: partial(operation, *(M.to_torch() for M in operands(*values))),
        "SciPy": in_scipy,
    }
    ours = plan(A.ours, B) if plan else lambda *values: operation(*operands(*values))
    # The backward pass of a large product takes torch minutes, and over 15 GB.
    peers = {} if operation is operator.matmul and A.m > 10_000 else {"torch COO": in_coo}
    return A.job([A.values, B.values], ours, peers, prepared, compiles=bool(plan))


def multiple(setting: Setting) -> Job:
    A = Matrix(setting)
    return A.job(
        [A.values],
        lambda values: 2.0 * A.having(values),
        {"torch COO": lambda values: 2.0 * A.in_coo(values)},
        {"SciPy": lambda values: partial(operator.mul, 2.0, A.in_scipy(values))},
    )


def from_coo(setting: Setting) -> Job:
    """From shuffled entries to what serves products with the matrix and its transpose."""
    A = Matrix(setting)
    shuffle = torch.randperm(len(A.col))
    row, col, size = A.row[shuffle], A.col[shuffle], (A.m, A.m)

    def in_scipy(values: Tensor) -> sparse.csr_array:
        matrix = sparse.csr_array((values.numpy(), (row.numpy(), col.numpy())), size)
        matrix.tocsc()
        return matrix

    ours = partial(tsa.SparseMatrix.from_coo, row, col, size=size)
    prepared = {"SciPy": lambda values: partial(in_scipy, values)}
    return A.job([A.values], ours, {}, prepared, compiles=False, has_gradients=False)


def convert(setting: Setting, layout: torch.layout) -> Job:
    is_dense = layout == torch.strided
    A = Matrix(
        Setting(setting.seed, setting.scale**0.5 / 4, setting.dtype, setting.index)
        if is_dense
        else setting
    )
    in_scipy = operator.methodcaller("toarray" if is_dense else "tocsc")
    return A.job(
        [A.values],
        lambda values: A.having(values).to_torch(layout),
        {"index_add": partial(stock.to_dense, *A.indices, A.m)} if is_dense else {},
        {"SciPy": lambda values: partial(in_scipy, A.in_scipy(values))},
        compiles=is_dense,
        has_gradients=is_dense,
    )


JOBS: dict[str, Callable[[Setting], Job | None]] = {
    "A @ x": product,
    "A.T @ x": partial(product, form="transposed"),
    "A.packed() @ x": partial(product, form="packed"),
    "A @ X": partial(product, width=24),
    "A.T @ X": partial(product, width=24, form="transposed"),
    "X @ A": partial(product, width=24, form="left"),
    "spmv, scaled": scaled_product,
    "sddmm": sddmm,
    "A.solve_triangular": partial(solve, is_planned=False),
    "SolvePlan": partial(solve, is_planned=True),
    "A + B": partial(arithmetic, operation=operator.add),
    "SumPlan": partial(arithmetic, operation=operator.add, plan=tsa.SumPlan),
    "A @ B": partial(arithmetic, operation=operator.matmul),
    "ProductPlan": partial(arithmetic, operation=operator.matmul, plan=tsa.ProductPlan),
    "c * A": multiple,
    "from_coo": from_coo,
    "to_torch, CSC": partial(convert, layout=torch.sparse_csc),
    "to_dense": partial(convert, layout=torch.strided),
}
