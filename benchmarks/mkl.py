"""The calls into Intel's `mkl` package that the benchmarks compare with."""

import ctypes
import importlib.metadata
import os
from ctypes import c_float, c_void_p

import torch
from scipy import sparse
from torch import Tensor

_path = next(
    file.locate() for file in importlib.metadata.files("mkl") or [] if "libmkl_rt" in file.name
)
# torch has its own copy of MKL, whose symbols must not take the place of these.
library = ctypes.CDLL(str(_path), mode=os.RTLD_LOCAL | os.RTLD_DEEPBIND)
library.MKL_Set_Num_Threads(torch.get_num_threads())

ROW_MAJOR, NON_TRANSPOSE, GENERAL = 101, 10, 20
TRIANGULAR, LOWER, UPPER, NON_UNIT = 23, 40, 41, 50


class _Description(ctypes.Structure):
    _fields_ = [("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int)]


_general = _Description(GENERAL, 0, 0)
_one, _zero = c_float(1), c_float(0)


def _check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"MKL returned status {status}")


class _Handle:
    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix, self.rows, self.handle = matrix, matrix.shape[0], c_void_p()
        arrays = matrix.indptr, matrix.indptr[1:], matrix.indices, matrix.data
        pointers = [c_void_p(array.ctypes.data) for array in arrays]
        _check(
            library.mkl_sparse_s_create_csr(ctypes.byref(self.handle), 0, *matrix.shape, *pointers)
        )

    def __del__(self) -> None:
        library.mkl_sparse_destroy(self.handle)


class PlannedSolve(_Handle):
    """A kept handle, optimised for many solves with one triangle and `width` columns."""

    def __init__(self, matrix: sparse.csr_array, upper: bool, width: int) -> None:
        super().__init__(matrix)
        self.triangle = _Description(TRIANGULAR, UPPER if upper else LOWER, NON_UNIT)
        hint = self.handle, NON_TRANSPOSE, self.triangle
        if width == 1:
            _check(library.mkl_sparse_set_sv_hint(*hint, 100_000))
        else:
            _check(library.mkl_sparse_set_sm_hint(*hint, ROW_MAJOR, width, 100_000))
        _check(library.mkl_sparse_optimize(self.handle))

    def __call__(self, b: Tensor) -> Tensor:
        x = torch.empty_like(b)
        matrix = NON_TRANSPOSE, _one, self.handle, self.triangle
        source, target = c_void_p(b.data_ptr()), c_void_p(x.data_ptr())
        if b.dim() == 1:
            library.mkl_sparse_s_trsv(*matrix, source, target)
        else:
            width = b.shape[1]
            library.mkl_sparse_s_trsm(*matrix, ROW_MAJOR, source, width, width, target, width)
        return x


class PlannedMatrix(_Handle):
    """A kept inspector-executor handle, optimised for many products with `width` columns."""

    def __init__(self, matrix: sparse.csr_array, width: int) -> None:
        super().__init__(matrix)
        hint = self.handle, NON_TRANSPOSE, _general
        if width == 1:
            _check(library.mkl_sparse_set_mv_hint(*hint, 100_000))
        else:
            _check(library.mkl_sparse_set_mm_hint(*hint, ROW_MAJOR, width, 100_000))
        _check(library.mkl_sparse_optimize(self.handle))

    def __matmul__(self, x: Tensor) -> Tensor:
        matrix, source = (NON_TRANSPOSE, _one, self.handle, _general), c_void_p(x.data_ptr())
        if x.dim() == 1:
            out = torch.empty(self.rows)
            library.mkl_sparse_s_mv(*matrix, source, _zero, c_void_p(out.data_ptr()))
        else:
            width = x.shape[1]
            out = torch.empty(self.rows, width)
            target = c_void_p(out.data_ptr())
            library.mkl_sparse_s_mm(*matrix, ROW_MAJOR, source, width, width, _zero, target, width)
        return out
