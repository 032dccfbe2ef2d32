"""Fast, differentiable banded, sparse and triangular linear algebra, on CPU and Ascend NPU.

Importing the package also registers its ops under `torch.ops.sparse_ascend`.
"""

from . import (  # noqa: F401
    _banded_rules,
    _late_setup,
    _sparse_arguments,
    _sparse_arithmetic_rules,
    _sparse_in_torch,
    _sparse_pytree,
    _sparse_rules,
    _sparse_solve_rules,
    _triangular_rules,
    _whittaker_rules,
)
from ._banded_functions import BandedFactor, banded_matvec, factor_banded, solve_banded
from ._row_sharded_matrix import RowShardedMatrix
from ._sparse_functions import sddmm, spmm, spmv
from ._sparse_matrix import SparseMatrix
from ._sparse_plans import ProductPlan, SolvePlan, SumPlan
from ._triangular_functions import triangular_solve, trmm
from ._whittaker import whittaker, whittaker_lam

__all__ = [
    "BandedFactor",
    "ProductPlan",
    "RowShardedMatrix",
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
    "whittaker_lam",
]
