"""The banded and triangular functions. At scale 1 each has about 4,000 unknowns."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

import torch_sparse_ascend as tsa
from torch_sparse_ascend._self_check import stock

from .job import Job, Setting

ops = torch.ops.sparse_ascend


def _system(setting: Setting, k: int, rows: float = 60) -> list[Tensor]:
    m = setting.about(rows)
    batch = max(round(4000 * setting.scale / m), 1)
    bands = [setting.numbers(m, batch, shift=(j == k) * (4 * k + 2)) for j in range(2 * k + 1)]
    for offset, band in enumerate(bands, -k):
        band[slice(-offset) if offset < 0 else slice(m - offset, m)] = 0
    return [*bands, setting.numbers(m, batch)]


def _label(tensor: Tensor) -> str:
    return " x ".join(map(str, tensor.shape))


def _as_one_band(bands: tuple[Tensor, ...], spare_rows: int = 0) -> np.ndarray:
    """LAPACK's storage of the whole batch, as one long matrix."""
    rows = [np.roll(band.T.numpy().ravel(), j) for j, band in enumerate(bands, -(len(bands) // 2))]
    return np.asfortranarray([0 * rows[0]] * spare_rows + rows[::-1])


def _lapack_solve(*system: Tensor) -> Callable[[], Any]:
    k, ab, b = len(system) // 2 - 1, _as_one_band(system[:-1]), system[-1].T.numpy().ravel()
    solve = partial(scipy.linalg.solve_banded, (k, k), ab, b, check_finite=False)
    return lambda: solve().reshape(-1, len(system[0])).T


def _solve(*system: Tensor, periodic: bool = False) -> Tensor:
    return tsa.solve_banded(system[:-1], system[-1], dim=0, periodic=periodic)


def solve(setting: Setting, k: int, is_long: bool = False) -> Job:
    system = _system(setting, k, rows=4000 * setting.scale if is_long else 60)
    op = {1: ops.gtsv_interleaved_batch, 2: ops.gpsv_interleaved_batch}.get(k)
    # A loop over a long system would take minutes.
    loop = {} if is_long else {"a torch loop": stock.solve_banded}
    return Job(_label(system[-1]), system, _solve, loop, {"SciPy": _lapack_solve}, op)


def shared(setting: Setting) -> Job:
    *bands, b = _system(setting, 2)
    system = [*(band[:, :1].clone() for band in bands), b]

    def dense(*system: Tensor) -> Tensor:
        return torch.linalg.solve(stock.dense_matrices(system[:-1])[0].triu(-2).tril(2), system[-1])

    def in_scipy(*system: Tensor) -> Callable[[], Any]:
        arrays = _as_one_band(system[:-1]), np.asfortranarray(system[-1].numpy())
        return partial(scipy.linalg.solve_banded, (2, 2), *arrays, check_finite=False)

    peers = {"a dense solve": dense, "a torch loop": stock.solve_banded}
    return Job(_label(b), system, _solve, peers, {"SciPy": in_scipy}, ops.gpsv_interleaved_batch)


def periodic(setting: Setting) -> Job:
    m = setting.about(30)
    shape = m, round(4000 * setting.scale / m)
    system = [setting.numbers(*shape, shift=6 * (j == 1)) for j in range(4)]
    peers = {"a dense solve": stock.solve_periodic}
    return Job(_label(system[0]), system, partial(_solve, periodic=True), peers)


def factor_solve(setting: Setting) -> Job:
    *bands, b = _system(setting, 2)

    def in_lapack(b: Tensor) -> Callable[[], Any]:
        rhs = b.T.numpy().ravel()
        gbtrf, gbtrs = scipy.linalg.get_lapack_funcs(("gbtrf", "gbtrs"), (rhs,))
        lu, pivots, _ = gbtrf(_as_one_band(tuple(band.to(b.dtype) for band in bands), 2), 2, 2)
        return lambda: gbtrs(lu, 2, 2, rhs, pivots)[0].reshape(-1, len(b)).T

    loop = {"a torch loop": partial(stock.solve_banded, *bands)}
    return Job(_label(b), [b], tsa.factor_banded(bands, dim=0).solve, loop, {"SciPy": in_lapack})


def slogdet(setting: Setting) -> Job:
    def ours(*bands: Tensor) -> Tensor:
        return tsa.factor_banded(bands, dim=0).slogdet()[1]

    def in_lapack(*bands: Tensor) -> Callable[[], Any]:
        ab = _as_one_band(bands, 2)
        (gbtrf,) = scipy.linalg.get_lapack_funcs(("gbtrf",), (ab,))
        return lambda: np.log(abs(gbtrf(ab, 2, 2)[0][4])).reshape(-1, len(bands[0])).sum(1)

    bands, loop = _system(setting, 2)[:-1], {"a torch loop": stock.log_determinant}
    return Job(_label(bands[0]), bands, ours, loop, {"SciPy": in_lapack})


def matvec(setting: Setting) -> Job:
    def ours(*system: Tensor) -> Tensor:
        return tsa.banded_matvec(system[:-1], system[-1], dim=0)

    system = _system(setting, 2)
    return Job(_label(system[0]), system, ours, {"shifted sums": stock.banded_matvec})


def whittaker(setting: Setting) -> Job | None:
    """The peers solve the normal equations, which need float64 once lam is large."""

    def in_scipy(y: Tensor, weights: Tensor) -> Callable[[], Any]:
        y, weights = y.T.double().numpy(), weights.T.double().numpy()
        second = np.diff(np.eye(y.shape[1]), 2, axis=0)
        penalty = [np.pad(3 * (second.T @ second).diagonal(j), (0, j)) for j in range(3)]

        def smooth() -> np.ndarray:
            lower = np.tile(penalty, len(y))
            lower[0] += weights.ravel()
            z = scipy.linalg.solveh_banded(
                lower, (weights * y).ravel(), lower=True, check_finite=False
            )
            return z.reshape(y.shape).T

        return smooth

    y = _system(setting, 0)[-1]
    if y.is_complex():
        return None
    return Job(
        _label(y),
        [y, setting.numbers(*y.shape, shift=2)],
        lambda y, weights: tsa.whittaker(y, 3.0, weights, dim=0),
        {"a torch loop": lambda y, weights: stock.whittaker(y.double(), weights.double(), 3.0)},
        {"SciPy": in_scipy},
    )


def triangular(setting: Setting, name: str, form: str) -> Job:
    if form == "batch":
        m, n = setting.about(16), setting.about(8)
        batch: tuple[int, ...] = (round(4000 * setting.scale / (m * n)),)
    elif form == "vector":
        m, n, batch = setting.about(100 * setting.scale**0.5), 1, ()
    else:
        m, n, batch = (*(setting.about(64 * setting.scale**0.34) for _ in "mn"), ())
    a = setting.numbers(*batch, m, m, scale=m**-0.5 / 2, shift=2 * torch.eye(m))
    b = setting.numbers(*batch, m, n)

    def in_blas(a: Tensor, b: Tensor) -> Callable[[], Any]:
        arrays = [np.asfortranarray(tensor.numpy()) for tensor in (a, b)]
        routine = scipy.linalg.get_blas_funcs("trmm" if name == "trmm" else "trsm", arrays)
        return partial(routine, 1, *arrays, lower=True)

    ours, op = (partial(getattr(source, name), upper=False) for source in (tsa, ops))
    peers, prepared = {"torch": getattr(stock, name)}, {} if batch else {"SciPy": in_blas}
    return Job(_label(b), [a, b], ours, peers, prepared, op, flops=m * b.numel())


JOBS: dict[str, Callable[[Setting], Job | None]] = {
    "solve_banded, 3 bands": partial(solve, k=1),
    "solve_banded, 5 bands": partial(solve, k=2),
    "solve_banded, 11 bands": partial(solve, k=5),
    "solve_banded, long": partial(solve, k=2, is_long=True),
    "solve_banded, shared": shared,
    "solve_banded, periodic": periodic,
    "factor.solve": factor_solve,
    "factor.slogdet": slogdet,
    "banded_matvec": matvec,
    "whittaker": whittaker,
} | {
    f"{name}, {form}": partial(triangular, name=name, form=form)
    for name in ("trmm", "triangular_solve")
    for form in ("batch", "matrix", "vector")
}
