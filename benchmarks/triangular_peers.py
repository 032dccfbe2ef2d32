"""Other ways to multiply or solve with a batch of float32 lower triangles, [batch, m, m]."""

import ctypes
from ctypes import c_float, c_void_p
from typing import Any

import mkl
import numba
import numpy as np
import torch
from numba.extending import get_cython_function_address
from torch import Tensor

_LEFT, _LOWER, _NO_TRANSPOSE, _NON_UNIT = 141, 122, 111, 131


def in_mkl(a: Tensor, b: Tensor) -> Tensor:
    (batch, m, n), x = b.shape, b.clone()
    mkl.library.cblas_strsm_batch_strided(
        *(mkl.ROW_MAJOR, _LEFT, _LOWER, _NO_TRANSPOSE, _NON_UNIT, m, n, c_float(1)),
        *(c_void_p(a.data_ptr()), m, m * m, c_void_p(x.data_ptr()), n, m * n, batch),
    )
    return x


def _blas(name: str) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[c_void_p] * 11)(address)


_strmm, _strsm = _blas("strmm"), _blas("strsm")
# In column-major terms: on the right, upper, not transposed, not unit.
_FLAGS = np.frombuffer(b"RUNN", np.uint8)


def _loop(routine: Any, flags: Any, a: Any, b: Any, x: Any) -> None:
    sizes, one = np.array([b.shape[2], b.shape[1]], np.int32), np.ones(1, np.float32)
    for i in numba.prange(len(b)):
        source, target = b[i].ravel(), x[i].reshape(-1)
        for j in range(len(source)):
            target[j] = source[j]
        flag, n, m = flags.ctypes.data, sizes.ctypes.data, sizes[1:].ctypes.data
        routine(
            flag, flag + 1, flag + 2, flag + 3,
            n, m, one.ctypes.data, a[i].ctypes.data, m, target.ctypes.data, n,
        )  # fmt: skip


_serial_loop, _parallel_loop = numba.njit(_loop), numba.njit(parallel=True)(_loop)


def in_openblas(solve: bool, a: Tensor, b: Tensor, threaded_loop: bool) -> Tensor:
    """SciPy's OpenBLAS from a compiled loop. Either the loop has the threads, or OpenBLAS does."""
    x = torch.empty_like(b)
    loop = _parallel_loop if threaded_loop else _serial_loop
    loop(_strsm if solve else _strmm, _FLAGS, a.numpy(), b.numpy(), x.numpy())
    return x
