"""The matrices that the sparse benchmarks run on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import io, sparse

MIN_ENTRIES = 25_000


def stencil(*grid: int) -> sparse.sparray:
    """The Laplacian's pattern on a grid."""
    total = sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(grid[0],) * 2)
    for n in grid[1:]:
        total = sparse.kronsum(
            total, sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n))
        )
    return total


def power_law(nodes: int, edges: int, rng: np.random.Generator) -> sparse.sparray:
    """Both ends of an edge are drawn with probability rank^-0.75, and the nodes are shuffled."""
    names = rng.permutation(nodes)
    row, col = names[(nodes * rng.random((2, edges)) ** 4).astype(int)]
    return sparse.coo_array((np.ones(edges), (row, col)), shape=(nodes, nodes))


def pruned_layer(rows: int, columns: int, rng: np.random.Generator) -> sparse.sparray:
    return sparse.coo_array(rng.random((rows, columns), dtype=np.float32) < 0.1)


def matrices(folder: Path | None, seed: int | None) -> Iterator[tuple[str, sparse.csr_array]]:
    """Real patterns from the folder, then generated ones. All get random float32 values."""
    rng = np.random.default_rng(seed or 0)

    def about(size: int) -> int:
        return size if seed is None else int(size * rng.uniform(0.7, 1.3))

    def patterns() -> Iterator[tuple[str, sparse.sparray]]:
        for path in sorted(folder.glob("*.mtx*")) if folder else []:
            yield path.name.split(".")[0], io.mmread(path, spmatrix=False)
        yield "2-D stencil", stencil(about(401), about(333))
        yield "3-D stencil", stencil(about(113), about(111), about(109))
        yield "small power law", power_law(about(60_001), about(600_000), rng)
        yield "large power law", power_law(about(400_009), about(5_000_000), rng)
        yield "pruned layer", pruned_layer(about(3072), about(4100), rng)

    for name, pattern in patterns():
        csr = sparse.csr_array(pattern)
        if csr.nnz >= MIN_ENTRIES:
            values = rng.uniform(-1, 1, csr.nnz).astype(np.float32)
            indices = csr.indices.astype(np.int32), csr.indptr.astype(np.int32)
            yield name, sparse.csr_array((values, *indices), shape=csr.shape)
