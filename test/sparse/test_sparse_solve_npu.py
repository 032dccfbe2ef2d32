"""Each path of the sparse solve on Ascend, and what the host model counts."""

import os

import numpy as np
import pytest
import scipy.sparse
import stand_in
import torch
from test_sparse_npu import instruction_length, per_core, stencil, whole_numbers

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("npu")
IS_A2 = os.environ.get("STAND_IN_CHIP") == "a2"


def layered(*levels):
    """A lower triangle, from each level's number of rows and their most entries."""
    rng = np.random.default_rng(0)
    rows, columns, before, first = [], [], 0, 0
    for count, longest in levels:
        lengths = rng.integers(longest * 3 // 4, longest + 1, count) if first else [0] * count
        for row, length in enumerate(lengths, first):
            earlier = {*rng.choice(first, min(length, first), replace=False)}
            earlier |= {rng.integers(before, first)} if first else set()
            rows += [row] * (len(earlier) + 1)
            columns += [*earlier, row]
        before, first = first, first + count
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)))


def chain(rows):
    return scipy.sparse.tril(stencil(rows, 1), format="csr")


def every_kind_of_level():
    """Wide and thin ones in turn, with rows that are longer than any buffer."""
    thin = [(1, 2)] * 900 + [(5, 3), (40, 1)] * 9
    return layered((16_000, 0), *thin, (2500, 6), (2, 14_000), *thin, (70, 100), (1, 4000), (3, 1))


def solve_and_launches(pattern, width=1, groups=(), *, unit=False, transpose=False):
    """Small whole numbers keep every step exact, so the result must equal the chosen one."""
    pattern = scipy.sparse.csr_array(pattern)
    row = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    is_diagonal = torch.from_numpy(row == pattern.indices)
    values = whole_numbers(*groups, pattern.nnz)
    values[..., is_diagonal] = 1.0 if unit else 2 ** values[..., is_diagonal].abs()
    x = whole_numbers(*groups, pattern.shape[0], width)
    b = torch.empty_like(x)
    for group in np.ndindex(groups):
        pattern.data = values[group].numpy()
        b[group] = torch.from_numpy((pattern.T if transpose else pattern) @ x[group].numpy())

    indices = (torch.from_numpy(array).npu() for array in (pattern.indptr, pattern.indices))
    values = values.masked_fill(is_diagonal & unit, torch.nan)
    matrix = tsa.SparseMatrix.from_csr(*indices, values.npu(), pattern.shape)
    matrix, b = matrix.T if transpose else matrix, b.npu()
    with stand_in.record() as launches:
        solution = matrix.solve_triangular(b, upper=transpose, unitriangular=unit)
    assert torch.equal(solution.cpu(), x)
    assert all(launch.queued for launch in launches)
    return launches


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize(("width", "groups"), [(1, ()), (7, ()), (2, (4,))])
def test_each_kind_of_level(width, groups, unit, transpose):
    with stand_in.configure(vector_cores=3):
        solve_and_launches(every_kind_of_level(), width, groups, unit=unit, transpose=transpose)


def test_a_chain_takes_one_launch():
    (launch,) = solve_and_launches(chain(rows := 100_000))
    assert launch.total.scalar_gm_reads < rows / 4
    assert launch.total.gm_bytes_read < 48 * rows


@pytest.mark.parametrize("width", [1, 3])
def test_cores_share_a_few_wide_levels(width):
    pattern = layered((40_000, 0), (20_000, 6), (1, 30_000), (3, 2), (20_000, 6))
    with stand_in.configure(vector_cores=6):
        launches = solve_and_launches(pattern, width)

    assert len(launches) == 5
    work = per_core(launches[1:2], "gm_bytes_written")
    assert len(work) == 6
    assert work.max() < 1.2 * work.mean()


@pytest.mark.parametrize(("width", "groups"), [(256, ()), (1, (8,)), (64, (2,))])
def test_cores_share_columns_and_systems(width, groups):
    with stand_in.configure(vector_cores=8):
        (launch,) = solve_and_launches(scipy.sparse.tril(stencil(12, 3)), width, groups)
    assert len(launch.cores) == 8
    assert len({core.gm_bytes_written for core in launch.cores}) == 1


@pytest.mark.skipif(not IS_A2, reason="the 950 runs threads")
def test_wide_levels_have_long_instructions():
    launches = solve_and_launches(scipy.sparse.tril(stencil(50, 3)))
    assert instruction_length(launches) >= 512


@pytest.mark.parametrize("width", [1, 3])
def test_nan_reaches_only_the_rows_that_use_it(width):
    pattern = every_kind_of_level()
    pattern.data[:] = 1e-4
    pattern.setdiag(1.0)
    b = torch.ones(pattern.shape[0], width)
    # The last row of a level is what a tile's own columns fetch, and ignore.
    b[[0, 777, 15_999, 16_899, 18_000, 19_000], 0] = torch.nan
    expected = scipy.sparse.linalg.spsolve_triangular(pattern, b.double().numpy())
    indices = (torch.from_numpy(array).npu() for array in (pattern.indptr, pattern.indices))
    values = torch.from_numpy(pattern.data).float().npu()
    matrix = tsa.SparseMatrix.from_csr(*indices, values, pattern.shape)

    x = matrix.solve_triangular(b.npu(), upper=False).cpu()

    assert 0.5 < x[:, 0].isfinite().float().mean() < 1
    np.testing.assert_allclose(x, expected, atol=1e-4)
