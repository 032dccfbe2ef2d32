"""Other ways to solve a batch of banded systems.

Each takes [m, batch] arrays, lays them out as suits it, and returns a call to time together with
a function that turns its result into [m, batch].
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pentapy
from scipy.linalg import get_lapack_funcs

jax.config.update("jax_enable_x64", True)

Peer = tuple[Callable[[], Any], Callable[[Any], np.ndarray]]


def _one_long_system(arrays: list[np.ndarray]) -> list[np.ndarray]:
    return [np.ascontiguousarray(array.T).ravel() for array in arrays]


def lapack(arrays: list[np.ndarray]) -> Peer:
    m = len(arrays[0])
    *bands, b = _one_long_system(arrays)
    k = len(bands) // 2
    gbsv, gtsv = get_lapack_funcs(("gbsv", "gtsv"), (b,))
    if k == 1:
        diagonals = bands[0][1:], bands[1], bands[2][:-1]
        return lambda: gtsv(*diagonals, b)[3], lambda x: x.reshape(-1, m).T
    packed = np.zeros((3 * k + 1, len(b)), b.dtype, order="F")
    for offset, band in enumerate(bands, -k):
        packed[2 * k - offset] = np.roll(band, offset)
    return lambda: gbsv(k, k, packed, b)[2], lambda x: x.reshape(-1, m).T


def jax_tridiagonal(arrays: list[np.ndarray]) -> Peer:
    *bands, b = (jnp.asarray(array.T) for array in arrays)
    solve, columns = jax.jit(jax.lax.linalg.tridiagonal_solve), b[..., None]
    return lambda: solve(*bands, columns).block_until_ready(), lambda x: np.asarray(x)[..., 0].T


def pentapy_solver(arrays: list[np.ndarray]) -> Peer:
    m = len(arrays[0])
    *bands, b = (array.astype(np.float64) for array in _one_long_system(arrays))
    packed = np.stack(bands[::-1])
    return lambda: pentapy.solve(packed, b, is_flat=True), lambda x: x.reshape(-1, m).T


@jax.jit
def _jax_scan(*arrays: jax.Array) -> jax.Array:
    def down(previous: Any, row: Any) -> Any:
        (p1, q1, y1), (p2, q2, y2) = previous
        ds, dl, d, du, dw, b = row
        lower = dl - ds * p2
        inverse = 1 / (d - ds * q2 - lower * p1)
        new = (du - lower * q1) * inverse, dw * inverse, (b - ds * y2 - lower * y1) * inverse
        return (new, previous[0]), new

    def up(later: Any, row: Any) -> Any:
        x = row[2] - row[0] * later[0] - row[1] * later[1]
        return (x, later[0]), x

    zero = jnp.zeros_like(arrays[0][0])
    _, factor = jax.lax.scan(down, ((zero,) * 3,) * 2, arrays)
    return jax.lax.scan(up, (zero, zero), factor, reverse=True)[1]


def jax_scan(arrays: list[np.ndarray]) -> Peer:
    on_device = [jnp.asarray(array) for array in arrays]
    return lambda: _jax_scan(*on_device).block_until_ready(), np.asarray


_fast = {"fastmath": True, "error_model": "numpy"}


@functools.cache
def _compile_elimination(tile: int) -> Any:
    # With constant offsets into one workspace, LLVM can prove that the inner loops vectorise.
    p2, q2, y2, p1, q1, y1, p0, q0, y0 = range(0, 9 * tile, tile)
    row = 3 * tile

    @numba.njit(**_fast)
    def eliminate_tile(arrays: Any, x: Any, work: Any, first: int, last: int) -> None:
        ds, dl, d, du, dw, b = arrays
        m = len(x)
        for i in range(m):
            w = work[i * row :]
            for j in range(last - first):
                k = numba.uint64(first + j)
                lower = dl[i, k] - ds[i, k] * w[p2 + j]
                inverse = np.float32(1) / (d[i, k] - ds[i, k] * w[q2 + j] - lower * w[p1 + j])
                p = (du[i, k] - lower * w[q1 + j]) * inverse
                y = (b[i, k] - ds[i, k] * w[y2 + j] - lower * w[y1 + j]) * inverse
                w[p0 + j], w[q0 + j], w[y0 + j] = p, dw[i, k] * inverse, y
        for i in range(m - 1, -1, -1):
            w, out = work[(i + 2) * row :], x[i, first:last]
            for j in range(len(out)):
                w[y2 + j] = out[j] = w[y2 + j] - w[p2 + j] * w[y1 + j] - w[q2 + j] * w[y0 + j]

    @numba.njit(parallel=True, **_fast)
    def eliminate(arrays: Any, threads: int) -> Any:
        m, batch = arrays[0].shape
        x = np.empty_like(arrays[0])
        for thread in numba.prange(threads):
            work = np.empty((m + 4) * row, x.dtype)
            for j in range(2 * row):
                work[j] = work[(m + 2) * row + j] = 0
            last = batch * (thread + 1) // threads
            for first in range(batch * thread // threads, last, tile):
                eliminate_tile(arrays, x, work, first, min(first + tile, last))
        return x

    return eliminate


def numba_elimination(arrays: list[np.ndarray], tile: int) -> Peer:
    """Vectorised across systems, threaded, with a reused workspace per thread, and no pivoting."""
    eliminate, operands, threads = (
        _compile_elimination(tile),
        tuple(arrays),
        numba.get_num_threads(),
    )
    return lambda: eliminate(operands, threads), np.asarray


@numba.njit(parallel=True, **_fast)
def stream(ds: Any, dl: Any, d: Any, du: Any, dw: Any, b: Any, x: Any) -> None:
    """Reads six flat arrays and writes one: the least that a solve must do."""
    for i in numba.prange(len(x)):
        x[i] = ds[i] + dl[i] + d[i] + du[i] + dw[i] + b[i]
