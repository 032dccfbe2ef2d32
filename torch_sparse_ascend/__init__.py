"""Fast, differentiable banded, sparse and triangular linear algebra, on CPU and Ascend NPU.

Importing the package also registers its ops under `torch.ops.sparse_ascend`.
"""

from ._banded.factor import BandedFactor, factor_banded
from ._banded.functions import banded_matvec, solve_banded
from ._banded.interleaved import (
    gpsv_interleaved_batch,
    gpsv_interleaved_batch_,
    gtsv_interleaved_batch,
)
from ._banded.smoother import whittaker, whittaker_lam
from ._distributed.row_sharded_matrix import RowShardedMatrix
from ._sparse.functions import sddmm, spmm, spmv
from ._sparse.matrix import SparseMatrix
from ._sparse.plans import ProductPlan, SolvePlan, SumPlan
from ._triangular.functions import triangular_solve, trmm

__version__ = "0.3.0.dev0"

__all__ = [
    "BandedFactor",
    "ProductPlan",
    "RowShardedMatrix",
    "SolvePlan",
    "SparseMatrix",
    "SumPlan",
    "banded_matvec",
    "factor_banded",
    "gpsv_interleaved_batch",
    "gpsv_interleaved_batch_",
    "gtsv_interleaved_batch",
    "sddmm",
    "solve_banded",
    "spmm",
    "spmv",
    "triangular_solve",
    "trmm",
    "whittaker",
    "whittaker_lam",
]
