"""Fast, differentiable banded, sparse and triangular linear algebra, on CPU and Ascend NPU.

Importing the package also registers its ops under `torch.ops.sparse_ascend`.
"""

from . import _banded_rules, _sparse_rules, _triangular_rules  # noqa: F401
from ._sparse_functions import sddmm, spmm, spmv
from ._sparse_matrix import SparseMatrix
from ._triangular_functions import triangular_solve, trmm

__all__ = ["SparseMatrix", "sddmm", "spmm", "spmv", "triangular_solve", "trmm"]
