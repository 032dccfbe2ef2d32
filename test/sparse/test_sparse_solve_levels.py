"""Sparse solves whose levels and rows take each path of the accelerators' kernels."""

import numpy as np
import pytest
import scipy.sparse
import torch
from sparse_levels import every_kind_of_level, exact_problem, layered, on_device


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize(("width", "groups"), [(1, ()), (2, (3,))])
def test_each_kind_of_level(width, groups, unit, transpose, device):
    solve, x = exact_problem(every_kind_of_level(), width, groups, device, unit, transpose)
    assert torch.equal(solve().cpu(), x)


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize(("width", "groups"), [(1101, ()), (3, (150,))])
def test_more_right_hand_sides_than_cores(width, groups, unit, device):
    pattern = layered((400, 0), (2, 390), *[(1, 2)] * 60, (100, 3))
    solve, x = exact_problem(pattern, width, groups, device, unit)
    assert torch.equal(solve().cpu(), x)


@pytest.mark.parametrize("width", [1, 3])
def test_nan_reaches_only_the_rows_that_use_it(width, device):
    pattern = every_kind_of_level()
    pattern.data[:] = 1e-4
    pattern.setdiag(1.0)
    b = torch.ones(pattern.shape[0], width)
    # Among them are the last rows of levels, which kernels load for entries that do not use them.
    b[[0, 777, 15_999, 16_899, 18_000, 19_000], 0] = torch.nan
    pattern.indices, pattern.indptr = (i.astype("int32") for i in (pattern.indices, pattern.indptr))
    expected = scipy.sparse.linalg.spsolve_triangular(pattern, b.double().numpy())
    matrix = on_device(pattern, torch.from_numpy(pattern.data).float(), device)

    x = matrix.solve_triangular(b.to(device), upper=False).cpu()

    assert 0.5 < x[:, 0].isfinite().float().mean() < 1
    np.testing.assert_allclose(x, expected, atol=1e-4)
