"""Triangles with chosen levels, and solves whose results are known exactly."""

import functools

import numpy as np
import scipy.sparse
import torch

import torch_sparse_ascend as tsa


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


def every_kind_of_level():
    """Wide and thin ones in turn, with rows that are longer than any buffer."""
    thin = [(1, 2)] * 900 + [(5, 3), (40, 1)] * 9
    return layered((16_000, 0), *thin, (2500, 6), (2, 14_000), *thin, (70, 100), (1, 4000), (3, 1))


def on_device(pattern, values, device):
    indices = (torch.from_numpy(array).to(device) for array in (pattern.indptr, pattern.indices))
    return tsa.SparseMatrix.from_csr(*indices, values.to(device), pattern.shape)


def exact_problem(pattern, width, groups, device, unit=False, transpose=False):
    """A call that solves, and its result. Small whole numbers keep every step exact."""
    pattern = scipy.sparse.csr_array(pattern)
    row = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    is_diagonal = torch.from_numpy(row == pattern.indices)
    values = torch.randint(-4, 5, (*groups, pattern.nnz)).float()
    values[..., is_diagonal] = 1.0 if unit else 2 ** values[..., is_diagonal].abs()
    x = torch.randint(-4, 5, (*groups, pattern.shape[0], width)).float()
    b = torch.empty_like(x)
    for group in np.ndindex(groups):
        pattern.data = values[group].numpy()
        b[group] = torch.from_numpy((pattern.T if transpose else pattern) @ x[group].numpy())

    matrix = on_device(pattern, values.masked_fill(is_diagonal & unit, torch.nan), device)
    solve = (matrix.T if transpose else matrix).solve_triangular
    return functools.partial(solve, b.to(device), upper=transpose, unitriangular=unit), x
