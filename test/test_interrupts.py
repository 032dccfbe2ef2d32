"""A long call stops at Ctrl-C, and leaves its inputs and the process usable."""

import signal
import time

import pytest
import torch
from support import ops

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("cpu")


def full(rows, columns):
    return tsa.SparseMatrix(torch.ones(rows, columns, dtype=torch.complex128))


def ones(*shape):
    return torch.ones(shape, dtype=torch.complex128)


def wide_bands(*shape):
    return [ones(1, 1).expand(shape) * 1 if j == 8 else ones(1, 1).expand(shape) for j in range(17)]


# Each gives a function and arguments with which it would run for many seconds.
LONG_CALLS = {
    "A @ A": lambda: (lambda A: A @ A, full(2500, 2500)),
    "A @ X": lambda: (torch.matmul, full(2500, 2500), ones(2500, 4000)),
    "sddmm": lambda: (tsa.sddmm, full(2500, 2500), ones(2500, 4000), ones(2500, 4000).T),
    "sparse solve": lambda: (
        lambda A, b: A.solve_triangular(b, upper=True),
        *(full(2500, 2500), ones(2500, 4000)),
    ),
    "trmm": lambda: (lambda a, b: tsa.trmm(a, b, upper=True), ones(5000, 5000), ones(5000, 5000)),
    "its gradient": lambda: (
        lambda u: ops._triangle_product(u, u, upper=True, strict=False),
        ones(5000, 5000),
    ),
    "banded batch": lambda: (ops._banded_solve, wide_bands(3000, 3000), ones(3000, 3000)),
    "one banded system": lambda: (ops._banded_solve, wide_bands(10**6, 1), ones(10**6, 1)),
}


@pytest.fixture
def alarm():
    """Stands for Ctrl-C: it has the same handler, and comes after so much processor time."""
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, before)


@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_long_call_is_interrupted(name, alarm):
    function, *arguments = LONG_CALLS[name]()
    threads, start = torch.get_num_threads(), time.process_time()
    alarm(0.3)
    with pytest.raises(KeyboardInterrupt):
        function(*arguments)
    # Processor time, unlike the clock, does not grow when the machine is busy.
    assert time.process_time() - start < 0.3 + threads

    for argument in arguments:
        tensor = argument.values if isinstance(argument, tsa.SparseMatrix) else argument
        assert isinstance(tensor, list) or bool((tensor == 1).all())
    assert (full(300, 300) @ ones(300, 300) == 300).all()


def test_a_handler_that_does_not_raise_changes_nothing():
    A, x, ticks = full(1000, 1000), ones(1000, 2000), []
    before = signal.signal(signal.SIGPROF, lambda *_: ticks.append(None))
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    try:
        out = A @ x
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert ticks
    assert (out == 1000).all()
