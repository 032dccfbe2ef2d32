"""Plans, which repeat a solve, a sum or a product on new values without analysing again."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._core.arguments import checked_flag
from .._core.saving import Saved, public_class
from .arithmetic import analyse_product, analyse_sum, check_operands
from .matrix import SparseMatrix, assemble, check_values
from .solve import SolveAnalysis, analyse_solve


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
        """The same plan for another device. Any plan takes values of any dtype.

        Args:
            device: Where the values of later calls will be.

        Returns:
            A plan that has been analysed for that device, or this one if it is there already.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> tsa.SumPlan(A, A.T).to("cpu")
            SumPlan((2, 2) with 3 entries, (2, 2) with 3 entries, device=cpu)
        """
        moved = [A.to(torch.device(device)) for A in self._patterns]
        return self if moved[0] is self._patterns[0] else type(self)(*moved, **self._options)

    def __repr__(self) -> str:
        facts = [f"{tuple(A.shape)} with {A.nnz} entries" for A in self._patterns]
        facts += [f"{name}={flag}" for name, flag in self._options.items()]
        return f"{type(self).__name__}({', '.join(facts)}, device={self._patterns[0].device})"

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
            check_values(type(self).__name__, name, A._rows.col, given)


@public_class
class SolvePlan(_Plan):
    """The analysis of a sparse triangular solve, for repeats and for compiled code.

    Args:
        A: A square matrix. The plan keeps its pattern, and none of its values.
        upper: Whether to solve with its upper triangle. The other one is never read.
        unitriangular: Whether the diagonal is ones, whatever is stored there.

    Raises:
        ValueError: If `A` is not square, or a row stores no diagonal entry.

    Example:
        >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
        >>> tsa.SolvePlan(A, upper=True)
        SolvePlan((2, 2) with 3 entries, upper=True, unitriangular=False, device=cpu)
    """

    _analysis: SolveAnalysis

    def __init__(self, A: SparseMatrix, *, upper: bool, unitriangular: bool = False) -> None:
        upper = checked_flag("SolvePlan", "upper", upper)
        unitriangular = checked_flag("SolvePlan", "unitriangular", unitriangular)
        super().__init__(A, upper=upper, unitriangular=unitriangular)

    def __call__(self, values: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
        """Gives `A.with_values(values).solve_triangular(b, ...)`, with no further analysis.

        Args:
            values: `[*, nnz]`, in the entry order of `A`.
            b: One vector, or `[*, m, n]`. Batch axes broadcast with those of `values`.
            transpose: Whether to solve with the transpose of the triangle.

        Returns:
            `x`, shaped like `b`, with the batch axes of both.

        Raises:
            ValueError: If the shapes or the devices do not fit.
            TypeError: If the dtypes differ.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> tsa.SolvePlan(A, upper=True)(A.values, torch.tensor([3.0, 4]))
            tensor([1., 1.])
        """
        self._check(values=values)
        return self._analysis.apply(values, b, checked_flag("SolvePlan", "transpose", transpose))

    def _analyse(self, *matrices: SparseMatrix) -> SolveAnalysis:
        upper, unit = self._options["upper"], self._options["unitriangular"]
        return analyse_solve(
            matrices[0]._pattern, upper, unit, is_repeated=True, needs_transpose=True
        )


class _ArithmeticPlan(_Plan):
    def __init__(self, A: SparseMatrix, B: SparseMatrix) -> None:
        super().__init__(A, B)

    def __call__(self, a: Tensor, b: Tensor) -> SparseMatrix:
        """Gives the result for new values, with no further analysis.

        Args:
            a: `[*, nnz]`, in the entry order of `A`.
            b: `[*, nnz]`, in that of `B`. Batch axes broadcast with those of `a`.

        Returns:
            A coalesced `SparseMatrix`, whose pattern is the same at each call.

        Raises:
            ValueError: If the shapes or the devices do not fit.
            TypeError: If the dtypes differ.

        Example:
            >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
            >>> tsa.SumPlan(A, A.T)(A.values, -A.values).values
            tensor([ 0.,  2., -2.,  0.])
        """
        self._check(a=a, b=b)
        return assemble(self._analysis.pattern, self._analysis.apply(a, b))


@public_class
class SumPlan(_ArithmeticPlan):
    """The analysis of the sum `A + B`, for repeats and for compiled code.

    Args:
        A: A matrix. The plan keeps its pattern, and none of its values.
        B: Another, of the same shape.

    Raises:
        ValueError: If the shapes or the devices differ.

    Example:
        >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
        >>> tsa.SumPlan(A, A)(A.values, A.values).values
        tensor([2., 4., 8.])
    """

    def _analyse(self, *matrices: SparseMatrix) -> Any:
        return analyse_sum(*(matrix._pattern for matrix in matrices))


@public_class
class ProductPlan(_ArithmeticPlan):
    """The analysis of the product `A @ B`, for repeats and for compiled code.

    Args:
        A: A matrix. The plan keeps its pattern, and none of its values.
        B: Another, with a row for each column of `A`.

    Raises:
        ValueError: If the shapes or the devices do not fit, or the result is too large to hold.

    Example:
        >>> A = tsa.SparseMatrix(torch.tensor([[1.0, 2], [0, 4]]))
        >>> tsa.ProductPlan(A, A)(A.values, A.values).values
        tensor([ 1., 10., 16.])
    """

    def _analyse(self, *matrices: SparseMatrix) -> Any:
        return analyse_product(*(matrix._pattern for matrix in matrices))
