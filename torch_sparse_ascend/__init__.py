"""Fast, differentiable banded, sparse and triangular linear algebra, on CPU and Ascend NPU.

Importing the package also registers its ops under `torch.ops.sparse_ascend`.
"""

from . import _banded_rules, _sparse_arithmetic_rules, _sparse_rules, _triangular_rules  # noqa: F401
from ._banded_functions import BandedFactor, banded_matvec, factor_banded, solve_banded
from ._sparse_functions import sddmm, spmm, spmv
from ._sparse_matrix import SparseMatrix
from ._sparse_repeats import ProductPlan, SolvePlan, SumPlan
from ._triangular_functions import triangular_solve, trmm
from ._whittaker import whittaker

__all__ = [
    "BandedFactor",
    "ProductPlan",
    "SolvePlan",
    "SparseMatrix",
    "SumPlan",
    "banded_matvec",
    "factor_banded",
    "sddmm",
    "solve_banded",
    "spmm",
    "spmv",
    "triangular_solve",
    "trmm",
    "whittaker",
]
