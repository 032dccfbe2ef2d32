import math

import torch
from banded_reference import backward_error, dense, multiply
from checking import Comparison, assert_near
from drawing import REALS, for_drawn_cases
from support import leaves, ops, uniform, wide

import torch_sparse_ascend as tsa


def system_shape(draw):
    if draw.is_large:
        return draw.randint(8, 48), [draw.randint(48, 200)]
    return draw.size(24), draw.choice([draw.batch(), [draw.size(70)]])


def drawn_bands(draw, k, m, batch, periodic):
    """Regular, each [m, *batch] up to broadcasting, and with NaN outside the matrix."""
    shared = draw.within(batch, keep_rank=True)
    shapes = [draw.within(shared, keep_rank=True) for _ in range(2 * k + 1)]
    bands = [draw.tensor(m, *shape) for shape in shapes]
    signs = 2 * torch.randint(2, bands[k].shape) - 1
    bands[k] = draw.expanded(bands[k] + (4 * k + 3) * signs, range(1 + len(batch)))
    if k and draw.chance(0.2):
        # Swapping pairs of rows of a dominant matrix puts its pivots beside the diagonal.
        row = torch.arange(m).view(m, *(1,) * len(batch))
        is_paired, large = row < m - m % 2, 4 * k + 3
        bands[k] = bands[k].masked_fill(is_paired, 0)
        bands[k + 1] = bands[k + 1] + large * (is_paired & (row % 2 == 0))
        bands[k - 1] = bands[k - 1] + large * (is_paired & (row % 2 == 1))
    if not periodic and draw.chance():
        for offset in (*range(-k, 0), *range(1, k + 1)):
            band = bands[k + offset] = bands[k + offset].clone()
            band[slice(-offset) if offset < 0 else slice(max(m - offset, 0), m)] = math.nan
    return bands


def matrix_of(bands, transpose=False, periodic=False):
    bands = torch.broadcast_tensors(*bands)
    return dense(bands, transpose, periodic or len(bands[0]) == 0)


def solved(bands, b, transpose, periodic=False):
    inverse = torch.linalg.inv_ex(matrix_of(bands, transpose, periodic)).inverse
    return (inverse @ b.movedim(0, -1)[..., None])[..., 0].movedim(-1, 0)


def systems_with_nan(bands, b, periodic=False):
    in_matrix = matrix_of(bands, periodic=periodic).isnan().flatten(-2).any(-1)
    return (in_matrix | b.isnan().any(0)).expand(len(b), *(-1,) * (b.dim() - 1))


@for_drawn_cases
def test_interleaved_solves_match_dense(draw):
    k, transpose, (m, batch) = draw.randint(1, 2), draw.chance(), system_shape(draw)
    bands = drawn_bands(draw, k, m, batch, periodic=False)
    in_place = k == 2 and not transpose and draw.chance(0.3)
    b = draw.tensor(m, *(batch if in_place else draw.within(batch, keep_rank=True)))

    def solve(*system):
        if in_place and not torch._C._are_functorch_transforms_active():
            x = system[-1].clone()
            ops.gpsv_interleaved_batch_(*system[:-1], x)
            return x
        op = ops.gpsv_interleaved_batch if k == 2 else ops.gtsv_interleaved_batch
        return op(*system, transpose=transpose)

    Comparison(
        draw,
        solve,
        lambda *system: solved(system[:-1], system[-1], transpose),
        [*bands, b],
        reach=lambda *system: systems_with_nan(system[:-1], system[-1]),
    ).check()


class Call:
    """A call of a Python function, with bands in any form, and the same in the ops' layout."""

    def __init__(self, draw, sized=False):
        self.k = k = draw.choice([0, 1, 1, 1, 2, 2, 2, 3, 4, draw.randint(5, 8)])
        self.m, self.batch = m, batch = system_shape(draw)
        self.periodic, self.transpose = draw.chance(0.3), draw.chance()
        self.dim = draw.randint(-len(batch) - 1, len(batch))
        self.forms, self.tensors = [], []
        self.wide = torch.promote_types(draw.dtype, torch.float64)
        for offset, band in enumerate(drawn_bands(draw, k, m, batch, self.periodic), -k):
            form = draw.choice(["full", "full", "1-D", "diagonal", "number"])
            if (sized and offset == 0) or band.numel() == 0:
                form = "full"
            elif form == "number" and abs(offset) > 1:
                form = draw.uniform(-1, 1)
            elif form == "1-D":
                band = band.reshape(m, -1)[:, 0]
            elif form == "diagonal" and not self.periodic and m > abs(offset):
                band = band[max(-offset, 0) : m - max(offset, 0)]
            else:
                form = "full"
            self.forms.append(form)
            if isinstance(form, str):
                self.tensors.append(band if form == "1-D" else band.movedim(0, self.dim))
        self.b = draw.tensor(m, *draw.within(batch, keep_rank=True)).movedim(0, self.dim)
        self.options = {"dim": self.dim, "periodic": self.periodic}

    def given(self, tensors):
        rest = iter(tensors)
        return [next(rest) if isinstance(form, str) else form for form in self.forms]

    def systems_first(self, tensor, rank):
        """A tensor of another rank than the rest has its systems last."""
        moved = tensor.movedim(self.dim if tensor.dim() == rank > 1 else -1, 0)
        return moved[(slice(None), *[None] * (rank - tensor.dim()))]

    def plain(self, tensors, m=None, rank=1):
        """Reads each band by its shape, as the documentation says, since a misfit may change it."""
        rank = max([rank, *(tensor.dim() for tensor in tensors)])
        bands = [
            self.systems_first(torch.atleast_1d(torch.as_tensor(band, dtype=self.wide)), rank)
            for band in self.given(tensors)
        ]
        if m is None:
            telling = {j: len(band) for j, band in enumerate(bands, -self.k) if len(band) != 1}
            sizes = [n + extra for j, n in telling.items() for extra in (0, abs(j))]
            sizes = [telling[0]] if 0 in telling else [*sizes, 1] if any(telling.values()) else [1]
            m = next(
                m for m in sizes if all(n in (m, max(m - abs(j), 0)) for j, n in telling.items())
            )
        for offset, band in enumerate(bands, -self.k):
            if len(band) not in (1, m):
                padding = [0, 0] * (rank - 1) + [min(max(-offset, 0), m), min(max(offset, 0), m)]
                band = torch.constant_pad_nd(band, padding)
            bands[self.k + offset] = band.expand(m, *band.shape[1:])
        return bands

    def on_plain(self, function):
        def call(*tensors):
            *bands, b = tensors
            bands = self.plain(bands, b.shape[self.dim], b.dim())
            rank, axis = bands[0].dim(), self.dim % b.dim() - b.dim()
            b = b[(None,) * (rank - b.dim())].movedim(axis, 0)
            return function(bands, b).movedim(0, axis)

        return call


@for_drawn_cases
def test_solves_and_factors_match_dense(draw):
    is_factored = draw.chance()
    call = Call(draw, sized=is_factored)

    def solve(*tensors):
        bands, b = call.given(tensors[:-1]), tensors[-1]
        if is_factored:
            return tsa.factor_banded(bands, **call.options).solve(b, transpose=call.transpose)
        return tsa.solve_banded(bands, b, transpose=call.transpose, **call.options)

    Comparison(
        draw,
        solve,
        call.on_plain(lambda bands, b: solved(bands, b, call.transpose, call.periodic)),
        [*call.tensors, call.b],
        reach=call.on_plain(lambda bands, b: systems_with_nan(bands, b, call.periodic)),
    ).check()


@for_drawn_cases
def test_banded_products_match_dense(draw):
    call = Call(draw)

    def product(bands, x):
        if not call.periodic:
            return multiply(bands, x, call.transpose)
        return sum(
            (band * x).roll(offset, 0) if call.transpose else band * x.roll(-offset, 0)
            for offset, band in enumerate(bands, -call.k)
        )

    Comparison(
        draw,
        lambda *tensors: tsa.banded_matvec(
            call.given(tensors[:-1]), tensors[-1], transpose=call.transpose, **call.options
        ),
        call.on_plain(product),
        [*call.tensors, call.b],
    ).check()


@for_drawn_cases
def test_determinants_match_dense(draw):
    call = Call(draw, sized=True)

    def slogdet(*tensors):
        return tsa.factor_banded(call.given(tensors), **call.options).slogdet()

    def matrix(*tensors):
        return matrix_of(call.plain(tensors), periodic=call.periodic)

    sign = matrix(*map(wide, call.tensors)).slogdet().sign
    assert_near(slogdet(*call.tensors)[0], sign, ulps=200)
    Comparison(
        draw,
        lambda *tensors: slogdet(*tensors)[1],
        lambda *tensors: (
            torch.linalg.qr(matrix(*tensors)).R.diagonal(0, -2, -1).abs().log().sum(-1)
        ),
        call.tensors,
        reach=lambda *tensors: matrix(*tensors).isnan().flatten(-2).any(-1),
        linear=(),
        dtype=draw.dtype.to_real(),
        has_second_derivatives=call.k <= 4 or not call.periodic,
    ).check()


@for_drawn_cases
def test_smoother_and_normal_equations_match_dense(draw):
    draw.dtype = draw.choice(REALS)
    m, batch = system_shape(draw)
    dim = draw.randint(-len(batch) - 1, len(batch))
    is_missing = torch.rand(m, *batch) < draw.choice([0, 0.2])
    is_missing[:1] = is_missing[-1:] = False
    y = draw.tensor(m, *batch).masked_fill(is_missing, math.nan)
    lam = uniform(1, *draw.within(batch, keep_rank=True), dtype=draw.dtype, low=0.1, high=10)
    weights = uniform(m, *draw.within(batch, keep_rank=True), dtype=draw.dtype, low=0.5, high=2)

    def smoothed(y, lam, weights=None):
        axis = dim % y.dim() - y.dim()
        weights = y.new_ones(()) if weights is None else weights
        # 1-D weights run along dim, and all else broadcasts.
        weights = weights.view(-1, *[1] * (-axis - 1)) if weights.dim() == 1 else weights
        y, lam, weights = (t.movedim(axis, -1) for t in torch.broadcast_tensors(y, lam, weights))
        w, differences = torch.where(y.isnan(), 0, weights), torch.eye(y.shape[-1]).diff(2, dim=0)
        matrix = w.diag_embed() + lam[..., :1, None] * (differences.T @ differences)
        z = torch.linalg.inv_ex(matrix).inverse @ (w * y.where(~y.isnan(), 0))[..., None]
        return z[..., 0].movedim(-1, axis)

    def reach(*tensors):
        return sum(t.isinf() for t in tensors).any(dim, keepdim=True).expand(tensors[0].shape)

    Comparison(
        draw,
        lambda *tensors: tsa.whittaker(*tensors, dim=dim),
        smoothed,
        [tensor.movedim(0, dim) for tensor in (y, lam, weights)[: draw.randint(2, 3)]],
        reach=reach,
        poisons=(math.inf,),
        linear=(0,),
        ulps=300,
    ).check()


@for_drawn_cases
def test_badly_scaled_and_long_systems_have_small_residuals(draw):
    """These take the refinement and the partitions, and can be too long for a dense reference."""
    draw.dtype = draw.choice([torch.float32, torch.float64, torch.complex64])
    k, transpose = draw.randint(1, 4), draw.chance()
    m, batch = (
        (draw.randint(2560, 4000), [draw.randint(1, 2)]) if draw.is_large else system_shape(draw)
    )
    m, batch = max(m, 1), [max(size, 1) for size in batch]
    bands = drawn_bands(draw, k, m, batch, periodic=False)
    scales = 2.0 ** torch.randint(-20, 21, (m, *(1,) * len(batch))) if draw.chance(0.7) else 1
    bands = [draw.view(band * scales) for band in bands]
    (b,) = leaves([draw.view(uniform(m, *batch, dtype=draw.dtype, low=0.5))])
    x = tsa.solve_banded(bands, b, dim=0, transpose=transpose)
    weights = uniform(m, *batch, dtype=draw.dtype, low=0.5)
    (adjoint,) = torch.autograd.grad(x, b, weights)
    limit = 1000 * torch.finfo(draw.dtype).eps
    assert backward_error([*bands, b.detach()], x.detach(), transpose) < limit
    assert backward_error([*bands, weights.conj()], adjoint.conj(), not transpose) < limit
