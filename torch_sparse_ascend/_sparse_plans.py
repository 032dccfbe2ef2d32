"""Plans, which repeat a solve, a sum or a product on new values without analysing again."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._sparse_arithmetic import analyse_product, analyse_sum, check_operands
from ._sparse_matrix import SparseMatrix, assemble, check_format, check_values
from ._sparse_solve import analyse_solve


class _Plan:
    """Keeps the patterns that it was made from, and no values."""

    def __init__(self, *matrices: SparseMatrix, **options: bool) -> None:
        for matrix in matrices:
            if not isinstance(matrix, SparseMatrix):
                raise TypeError(
                    f"{type(self).__name__}: a matrix is a {type(matrix).__name__}; it must be a "
                    "SparseMatrix"
                )
        check_operands(type(self).__name__, matrices[0]._values, matrices[-1]._values)
        self._patterns = [
            A.with_values(torch.zeros((), device=A.device).expand(A.nnz)) for A in matrices
        ]
        self._options = options

    def to(self, device: torch.device | str) -> Any:
        """The same plan for another device. It takes values of any dtype."""
        moved = [A.to(torch.device(device)) for A in self._patterns]
        return self if moved[0] is self._patterns[0] else type(self)(*moved, **self._options)

    def __getstate__(self) -> dict[str, Any]:
        return {"format": 1, "patterns": self._patterns, "options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(type(self).__name__, state)
        type(self).__init__(self, *state["patterns"], **state["options"])

    def _check(self, **values: Tensor) -> None:
        for (name, given), A in zip(values.items(), self._patterns, strict=True):
            check_values(type(self).__name__, name, A._plan, given)


class SolvePlan(_Plan):
    """`plan(values, b)` is `A.with_values(values).solve_triangular(b, ...)`."""

    def __init__(self, A: SparseMatrix, *, upper: bool, unitriangular: bool = False) -> None:
        super().__init__(A, upper=upper, unitriangular=unitriangular)
        self._solve = analyse_solve(A._plan, upper, unitriangular, is_reused=True, both_ways=True)

    def __call__(self, values: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
        """With `transpose`, solves with the transpose of the triangle."""
        check_values("SolvePlan", "values", self._patterns[0]._plan, values)
        return self._solve.apply(values, b, transpose)


class SumPlan(_Plan):
    """`plan(a, b)` is `A.with_values(a) + B.with_values(b)`."""

    def __init__(self, A: SparseMatrix, B: SparseMatrix) -> None:
        super().__init__(A, B)
        self._sum = analyse_sum(A._plan, B._plan)

    def __call__(self, a: Tensor, b: Tensor) -> SparseMatrix:
        self._check(a=a, b=b)
        return assemble(self._sum.plan, self._sum.apply(a, b))


class ProductPlan(_Plan):
    """`plan(a, b)` is `A.with_values(a) @ B.with_values(b)`."""

    def __init__(self, A: SparseMatrix, B: SparseMatrix) -> None:
        super().__init__(A, B)
        self._product = analyse_product(A._plan, B._plan)

    def __call__(self, a: Tensor, b: Tensor) -> SparseMatrix:
        self._check(a=a, b=b)
        return assemble(self._product.plan, self._product.apply(a, b))


for _plan in (SolvePlan, SumPlan, ProductPlan):
    # Saved files name a class by its public path.
    _plan.__module__ = "torch_sparse_ascend"
    torch.serialization.add_safe_globals([_plan])
