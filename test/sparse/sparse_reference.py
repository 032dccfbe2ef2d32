"""Patterns, and dense references that are differentiable."""

import os
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from scipy import io, sparse
from support import ROOT, uniform, wide

MATRIX_FOLDER = Path(os.environ.get("TSA_TEST_MATRICES", ROOT.parent / "shared" / "matrices"))
MATRIX_NAMES = [
    *("Erdos971", "adder_dcop_05", "bayer10", "bcsstk16", "lp_e226", "mbeacxc"),
    *("mhd1280b", "olm1000", "rajat01", "west0479", "young1c", "zenios"),
]


def real_matrix(name):
    if not MATRIX_FOLDER.exists():
        pytest.skip(f"needs {MATRIX_FOLDER}")
    return sparse.csr_array(io.mmread(MATRIX_FOLDER / f"{name}.mtx.gz", spmatrix=False))


class Pattern(NamedTuple):
    crow: torch.Tensor
    col: torch.Tensor
    size: tuple[int, int]

    @property
    def row(self):
        return torch.repeat_interleave(self.crow.diff().long())

    def on(self, device):
        return self.crow.to(device), self.col.to(device)

    def values(self, *batch, dtype=torch.float32):
        return uniform(*batch, len(self.col), dtype=dtype)

    def dense(self, values):
        values = wide(values)
        flat = values.new_zeros(*values.shape[:-1], self.size[0] * self.size[1])
        places = self.row * self.size[1] + self.col
        return flat.index_add(-1, places, values).unflatten(-1, self.size)


def with_lengths(lengths, columns, index=torch.int32):
    """Rows are unsorted, and have repeated columns."""
    crow = torch.tensor([0, *lengths]).cumsum(0).to(index)
    col = torch.randint(max(columns, 1), (int(crow[-1]),), dtype=index)
    return Pattern(crow, col, (len(lengths), columns))


def ragged(rows, columns, longest=6, index=torch.int32):
    return with_lengths(torch.randint(longest + 1, (rows,)).tolist(), columns, index)


def pattern_of(matrix):
    csr = sparse.csr_array(matrix)
    return Pattern(torch.from_numpy(csr.indptr), torch.from_numpy(csr.indices), csr.shape)
