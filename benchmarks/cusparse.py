"""The calls into cuSPARSE, through CuPy, that the benchmarks compare with on a GPU.

All set-up is done ahead, so a call is only cuSPARSE's own work. Both CuPy and torch use the default
stream.
"""

from collections.abc import Sequence

import cupy
import numpy as np
import torch
from cupy_backends.cuda.libs import cusparse
from cupyx.cusparse import DnVecDescriptor, SpMatDescriptor
from cupyx.scipy.sparse import csr_matrix
from scipy import sparse
from torch import Tensor

_QR = 0


class Gpsv:
    """`gpsvInterleavedBatch`, which overwrites the bands and b: `restore` them before each call."""

    def __init__(self, system: Sequence[Tensor]) -> None:
        self._original = torch.stack(list(system))
        self._system = self._original.clone()
        m, batch = system[0].shape
        name = {torch.float32: "s", torch.float64: "d"}[system[0].dtype] + "gpsvInterleavedBatch"
        arrays = (tensor.data_ptr() for tensor in self._system)
        self._arguments = cupy.cuda.device.get_cusparse_handle(), _QR, m, *arrays, batch
        size = getattr(cusparse, f"{name}_bufferSizeExt")(*self._arguments)
        self._buffer = torch.empty(size, dtype=torch.uint8, device="cuda")
        self._solve = getattr(cusparse, name)

    def restore(self) -> None:
        self._system.copy_(self._original)

    def __call__(self) -> Tensor:
        self._solve(*self._arguments, self._buffer.data_ptr())
        return self._system[-1]


class Spmv:
    """`cusparseSpMV` with its default algorithm, for a float32 matrix."""

    def __init__(self, matrix: sparse.csr_array, x: Tensor) -> None:
        arrays = tuple(cupy.asarray(a) for a in (matrix.data, matrix.indices, matrix.indptr))
        self._y = x.new_zeros(matrix.shape[0])
        self._operands = csr_matrix(arrays, shape=matrix.shape), *map(cupy.asarray, (x, self._y))
        self._descriptors = a, vector, result = (
            SpMatDescriptor.create(self._operands[0]),
            *map(DnVecDescriptor.create, self._operands[1:]),
        )
        self._scalars = one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
        self._arguments = (
            *(cupy.cuda.device.get_cusparse_handle(), cusparse.CUSPARSE_OPERATION_NON_TRANSPOSE),
            *(one.ctypes.data, a.desc, vector.desc, zero.ctypes.data, result.desc),
            *(cupy.cuda.runtime.CUDA_R_32F, cusparse.CUSPARSE_MV_ALG_DEFAULT),
        )
        size = cusparse.spMV_bufferSize(*self._arguments)
        self._buffer = torch.empty(size, dtype=torch.uint8, device="cuda")

    def __call__(self) -> Tensor:
        cusparse.spMV(*self._arguments, self._buffer.data_ptr())
        return self._y
