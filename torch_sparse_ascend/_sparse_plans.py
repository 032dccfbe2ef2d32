"""Plans, which repeat a solve, a sum or a product on new values without analysing again."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._saving import Saved, loadable
from ._scalars import checked_flag
from ._sparse_arithmetic import analyse_product, analyse_sum, check_operands
from ._sparse_matrix import SparseMatrix, assemble, check_values
from ._sparse_solve import Solve, analyse_solve


class _Plan(Saved):
    """Keeps the patterns that it was made from, and no values."""

    def __init__(self, *matrices: SparseMatrix, **options: bool) -> None:
        for matrix in matrices:
            if not isinstance(matrix, SparseMatrix):
                raise TypeError(
                    f"{type(self).__name__}: a matrix is a {type(matrix).__name__}; it must be a "
                    "SparseMatrix"
                )
            matrix._check_source()
        check_operands(type(self).__name__, matrices[0]._values, matrices[-1]._values)
        self._patterns = [
            A.with_values(torch.zeros((), device=A.device).expand(A.nnz)) for A in matrices
        ]
        self._options = options
        # On the meta device there is nothing to analyse.
        self._analysis: Any = None if matrices[0]._values.is_meta else self._analyse(*matrices)

    def _analyse(self, *matrices: SparseMatrix) -> Any:
        raise NotImplementedError

    def to(self, device: torch.device | str) -> Any:
        """The same plan for another device. It takes values of any dtype."""
        moved = [A.to(torch.device(device)) for A in self._patterns]
        return self if moved[0] is self._patterns[0] else type(self)(*moved, **self._options)

    def _stored(self) -> dict[str, Any]:
        return {"patterns": self._patterns, "options": self._options}

    def _restore(self, state: dict[str, Any]) -> None:
        # Version 0.2.0 took 0 and 1 for flags, and stored them so.
        options = {name: bool(flag) for name, flag in state["options"].items()}
        type(self).__init__(self, *state["patterns"], **options)

    def _check(self, **values: Tensor) -> None:
        if self._analysis is None:
            raise NotImplementedError(
                f"{type(self).__name__}: the plan is on the meta device, where it has no pattern; "
                "make or load it on another"
            )
        for (name, given), A in zip(values.items(), self._patterns, strict=True):
            check_values(type(self).__name__, name, A._plan, given)


@loadable
class SolvePlan(_Plan):
    """`plan(values, b)` is `A.with_values(values).solve_triangular(b, ...)`."""

    _analysis: Solve

    def __init__(self, A: SparseMatrix, *, upper: bool, unitriangular: bool = False) -> None:
        upper = checked_flag("SolvePlan", "upper", upper)
        unitriangular = checked_flag("SolvePlan", "unitriangular", unitriangular)
        super().__init__(A, upper=upper, unitriangular=unitriangular)

    def __call__(self, values: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
        """With `transpose`, solves with the transpose of the triangle."""
        self._check(values=values)
        return self._analysis.apply(values, b, checked_flag("SolvePlan", "transpose", transpose))

    def _analyse(self, *matrices: SparseMatrix) -> Solve:
        upper, unit = self._options["upper"], self._options["unitriangular"]
        return analyse_solve(matrices[0]._plan, upper, unit, is_reused=True, both_ways=True)


class _ArithmeticPlan(_Plan):
    def __init__(self, A: SparseMatrix, B: SparseMatrix) -> None:
        super().__init__(A, B)

    def __call__(self, a: Tensor, b: Tensor) -> SparseMatrix:
        self._check(a=a, b=b)
        return assemble(self._analysis.plan, self._analysis.apply(a, b))


@loadable
class SumPlan(_ArithmeticPlan):
    """`plan(a, b)` is `A.with_values(a) + B.with_values(b)`."""

    def _analyse(self, *matrices: SparseMatrix) -> Any:
        return analyse_sum(*(matrix._plan for matrix in matrices))


@loadable
class ProductPlan(_ArithmeticPlan):
    """`plan(a, b)` is `A.with_values(a) @ B.with_values(b)`."""

    def _analyse(self, *matrices: SparseMatrix) -> Any:
        return analyse_product(*(matrix._plan for matrix in matrices))
