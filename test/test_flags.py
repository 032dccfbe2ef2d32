"""A flag is True or False. Any other value could mean the opposite of its truth."""

import inspect

import numpy as np
import pytest
import torch

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("cpu")

DENSE, X = torch.tensor([[4.0, 1, 2], [3, 5, 1], [1, 2, 6]]), torch.tensor([1.0, 2, 3])
A, BANDS = tsa.SparseMatrix(DENSE), [1.0, X + 4, 2.0]
# Each function, its positional arguments, and how to get a tensor from its result.
CALLS = [
    (tsa.spmv, (A, X), None),
    (tsa.spmv, (A, X, X), None),
    (tsa.spmm, (DENSE.to_sparse_csr(), DENSE), None),
    (tsa.trmm, (DENSE, X), None),
    (tsa.triangular_solve, (DENSE, X), None),
    (tsa.gpsv_interleaved_batch, (X, X / 2, X + 9, X / 3, X, X), None),
    (tsa.gtsv_interleaved_batch, (X, X + 9, X / 3, X), None),
    (tsa.solve_banded, (BANDS, X), None),
    (tsa.banded_matvec, (BANDS, X), None),
    (tsa.factor_banded, (BANDS,), lambda factor: factor.solve(X)),
    (tsa.factor_banded(BANDS).solve, (X,), None),
    (A.solve_triangular, (X,), None),
    (tsa.SolvePlan, (A,), lambda plan: plan(A.values, X)),
    (tsa.SolvePlan(A, upper=True).__call__, (A.values, X), None),
]


def flags_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.annotation in (bool, "bool")]


def test_every_public_function_with_a_flag_is_listed():
    public = [getattr(tsa, name) for name in tsa.__all__]
    methods = [
        method
        for cls in filter(inspect.isclass, public)
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if name == "__call__" or not name.startswith("_")
    ]
    with_flags = {f.__qualname__ for f in (*public, *methods) if flags_of(f)}
    assert with_flags == {function.__qualname__ for function, *_ in CALLS}


@pytest.mark.parametrize("function, args, result", CALLS)
def test_a_flag_must_be_a_bool(function, args, result):
    for flag in flags_of(function):

        def call(value, flag=flag):
            out = function(
                *args, **dict.fromkeys({"upper"} & {*flags_of(function)}, True) | {flag: value}
            )
            return result(out) if result else out

        for value in ("N", "L", "", None, 0, 1, 0.5, torch.tensor(True), np.str_("N"), [False]):
            with pytest.raises(TypeError, match=f": {flag} is .*; it must be True or False"):
                call(value)
        assert torch.equal(call(np.True_), call(True))
        assert torch.equal(call(np.False_), call(False))
        assert not torch.equal(call(True), call(False))
