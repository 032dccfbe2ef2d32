"""Sparse patterns as lists of entries, on which a NaN reaches just what it must."""

import pickle
from typing import NamedTuple

import torch

import torch_sparse_ascend as tsa


class Entries(NamedTuple):
    row: torch.Tensor
    col: torch.Tensor
    size: tuple[int, int]

    @property
    def nnz(self):
        return len(self.row)

    @property
    def T(self):
        return Entries(self.col, self.row, self.size[::-1])

    @property
    def places(self):
        return self.row * self.size[1] + self.col

    def take(self, index):
        return Entries(self.row[index], self.col[index], self.size)

    def by_rows(self):
        return self.take(self.row.argsort(stable=True))

    def joined(self, other):
        return Entries(
            torch.cat([self.row, other.row]), torch.cat([self.col, other.col]), self.size
        )

    def coalesced(self):
        """The distinct entries in row-major order, and which of them each entry is."""
        places, inverse = self.places.unique(return_inverse=True)
        columns = max(self.size[1], 1)
        return Entries(places // columns, places % columns, self.size), inverse

    def dense(self, values):
        return summed(values, self.places, self.size[0] * self.size[1]).unflatten(-1, self.size)

    def times(self, values, x):
        terms = values[..., None] * x[..., self.col, :]
        return summed(terms.mT, self.row, self.size[0]).mT

    def csr(self, draw):
        """For entries that come by rows."""
        index = draw.choice([torch.int32, torch.int64])
        crow = torch.searchsorted(self.row.contiguous(), torch.arange(self.size[0] + 1))
        return draw.view(crow.to(index, copy=True)), draw.view(self.col.to(index, copy=True))

    def matrix(self, draw):
        """A SparseMatrix with this entry order, made in any way."""
        base, values = draw.randint(0, 1), torch.zeros(self.nnz)
        if draw.chance(0.25):
            return self.T.matrix(draw).T
        if (self.row.diff() >= 0).all() and draw.chance():
            crow, col = (indices + base if base else indices for indices in self.csr(draw))
            A = tsa.SparseMatrix.from_csr(crow, col, values, self.size, index_base=base)
        else:
            index = draw.choice([torch.int32, torch.int64])
            row, col = (draw.view((indices + base).to(index)) for indices in self[:2])
            A = tsa.SparseMatrix.from_coo(row, col, values, self.size, index_base=base)
        return pickle.loads(pickle.dumps(A)) if draw.chance(0.03) else A

    def assert_are_those_of(self, A):
        assert A.shape == self.size
        assert torch.equal(A.indices(), torch.stack(self[:2]))
        assert torch.equal(A.T.indices(), torch.stack(self.T[:2]))


def summed(values, places, size):
    return values.new_zeros(*values.shape[:-1], size).index_add(-1, places, values)


def drawn_entries(draw, rows, columns, most=20_000):
    """Scattered, along diagonals, clustered or in a few long rows; in any order, perhaps repeated."""
    count = min(rows * draw.choice([1, 3, 6, 12, 40]), 2 * rows * columns, most)
    count = draw.choice([count, count, count, draw.size(count)]) if count else 0
    row, col = (torch.randint(max(size, 1), (count,)) for size in (rows, columns))
    kind = draw.choice(["scattered", "scattered", "diagonals", "clustered", "long rows"])
    if count and kind == "diagonals":
        row = torch.arange(count) % rows
        col = (row + (torch.arange(count) // rows - 1) * draw.choice([1, 7])) % columns
    elif count and kind == "clustered":
        col = (row // 16 * 16 + col % 24) % columns
    elif count and kind == "long rows":
        row = row[torch.randint(min(count, 3), (count,))].where(torch.rand(count) < 0.7, row)
    return reordered(draw, Entries(row, col, (rows, columns)))


def reordered(draw, entries):
    entries = entries.coalesced()[0] if draw.chance(0.6) else entries
    order = draw.choice(["as is", "as is", "shuffled", "by rows", "by columns"])
    if order == "by columns":
        return entries.T.by_rows().T
    entries = entries if order == "as is" else entries.take(torch.randperm(entries.nnz))
    return entries.by_rows() if order == "by rows" else entries
