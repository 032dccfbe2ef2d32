"""What is too large, or no tensor at all, is refused with its cause."""

import contextlib
import resource
from pathlib import Path

import numpy
import pytest
import torch
from support import ops

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("cpu")

HUGE, LARGEST = 2**40, 2**63 - 1
NO_MEMORY = RuntimeError, r"can't allocate memory: you tried to allocate \d+ bytes"
OVERFLOW = RuntimeError, "Storage size calculation overflowed with sizes"
NO_INDEX = ValueError, r"(below 2\^60|fewer than 2\^62)"


def ones(*shape):
    return torch.ones(()).expand(shape)


def identity(m):
    return tsa.SparseMatrix.from_coo(torch.arange(m), torch.arange(m), torch.ones(m), (m, m))


def one_entry(*size):
    return tsa.SparseMatrix.from_coo(ONE[1], ONE[1], ones(1), size)


ONE = torch.tensor([0, 1]), torch.tensor([0])
NONE = torch.tensor([0, 0]), torch.tensor([], dtype=torch.int64)


@contextlib.contextmanager
def memory_cap():
    """Leaves the process 1 GiB more than it has mapped."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.fixture(autouse=True)
def _two_threads():
    """They start before the cap, under which the stacks of a larger machine would not fit."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(2**20).sum()
    yield
    torch.set_num_threads(threads)


TOO_LARGE = {
    "rows": (lambda: one_entry(HUGE, 1), NO_MEMORY),
    "columns": (lambda: one_entry(1, HUGE), NO_MEMORY),
    "rows at the end of int64": (lambda: one_entry(LARGEST, 1), NO_INDEX),
    "columns beyond int64": (lambda: one_entry(1, 2**64), NO_INDEX),
    "size of an op": (
        lambda: ops.spmv(*ONE, ones(1), (LARGEST, 1), ones(1)),
        (ValueError, r"crow must have size\[0\] \+ 1"),
    ),
    "transposed product": (
        lambda: ops.spmm(*ONE, ones(1), (1, 2**62), ones(1, 4), transpose=True),
        OVERFLOW,
    ),
    "samples": (lambda: ops.sddmm(*ONE, ones(HUGE, 1, 1, 1), ones(HUGE, 1, 1)), OVERFLOW),
    "dense source": (lambda: tsa.SparseMatrix(ones(10**7, 10**7)), NO_MEMORY),
    "to_dense": (lambda: identity(10**5).to_dense(), NO_MEMORY),
    "block": (lambda: identity(10**5).to_torch(torch.sparse_bsr, blocksize=[10**5] * 2), NO_MEMORY),
    "sum": (lambda: identity(3).with_values(ones(HUGE, 3)) + identity(3), NO_MEMORY),
    "product": (lambda: (A := tsa.SparseMatrix(ones(17_000, 1))) @ A.T, NO_MEMORY),
    "sparse solve": (lambda: identity(3).solve_triangular(ones(3, HUGE), upper=True), NO_MEMORY),
    "systems": (lambda: tsa.solve_banded([1, 3, 1], ones(HUGE)), NO_MEMORY),
    "periodic": (lambda: tsa.solve_banded([1, 3, 1], ones(HUGE), periodic=True), NO_MEMORY),
    "workspace of each thread": (
        lambda: tsa.solve_banded([1] * 8 + [30] + [1] * 8, ones(32, 4 * 10**6)),
        NO_MEMORY,
    ),
    "broadcast": (
        lambda: ops.gtsv_interleaved_batch(
            ones(2, HUGE, 1), ones(2, 1, HUGE), *[ones(2, 1, 1)] * 2
        ),
        NO_INDEX,
    ),
    "factor": (lambda: tsa.factor_banded([1, ones(0, LARGEST), 1]), NO_INDEX),
    "smoother": (lambda: tsa.whittaker(ones(HUGE), 1), NO_MEMORY),
    "triangle": (lambda: tsa.trmm(ones(2**31, 2**31), ones(2**31), upper=True), NO_MEMORY),
    "triangles": (
        lambda: tsa.triangular_solve(ones(HUGE, 1, 1, 1), ones(HUGE, 1, 1), upper=True),
        OVERFLOW,
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_large(name):
    call, (exception, message) = TOO_LARGE[name]
    with memory_cap(), pytest.raises(exception, match=message):
        call()


def test_a_huge_batch_of_empty_results_is_no_work():
    assert ops.spmm(*NONE, ones(HUGE, 0), (1, 1), ones(1, 0)).shape == (HUGE, 1, 0)
    assert ops.sddmm(*NONE, ones(HUGE, 1, 0), ones(0, 1)).shape == (HUGE, 0)
    A = identity(0).with_values(ones(HUGE, 0))
    for out in (A @ ones(0), A.solve_triangular(ones(0), upper=True), (A + A @ A).values):
        assert out.shape == (HUGE, 0)
    assert tsa.solve_banded([1, 3, 1], ones(HUGE, 0)).shape == (HUGE, 0)
    assert tsa.trmm(ones(HUGE, 1, 1), ones(1, 0), upper=True).shape == (HUGE, 1, 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda array: tsa.solve_banded([1, 3, 1], array),
        lambda array: tsa.banded_matvec([1, 3, 1], array),
        lambda array: tsa.factor_banded([ones(3)]).solve(array),
        lambda array: tsa.whittaker(array, 1),
        lambda array: tsa.spmv(identity(3), array),
        lambda array: tsa.spmv(identity(3), ones(3), array),
        lambda array: tsa.spmv(identity(3), ones(3), alpha=array),
        lambda array: tsa.sddmm(identity(3), ones(3, 1), array),
        lambda array: identity(3).solve_triangular(array, upper=True),
        lambda array: tsa.trmm(ones(3, 3), array, upper=True, alpha=2),
        lambda array: tsa.triangular_solve(array, ones(3), upper=True),
    ],
)
def test_an_array_in_place_of_a_tensor(call):
    with pytest.raises(TypeError, match=r"\w+: \w+ is a ndarray; it must be a"):
        call(numpy.ones(3))
