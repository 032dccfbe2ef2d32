"""solve_banded, banded_matvec and factor_banded, for every width, axis and form of band."""

import math

import numpy as np
import pytest
import torch
from banded_reference import backward_error, bands_of, dense, random_bands
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, message_of, on, ops, uniform, wide

import torch_sparse_ascend as tsa

both_ways = pytest.mark.parametrize("transpose", [False, True], ids=["plain", "transposed"])


def check_all(bands, b, matrix, dim, **options):
    """`matrix` is the dense [*batch, m, m], already transposed if need be."""
    column = wide(b).movedim(dim, -1)[..., None]
    x, product = ((op @ column)[..., 0] for op in (matrix.inverse(), matrix))
    axis = dim if x.dim() == b.dim() else -1
    assert_close(tsa.solve_banded(bands, b, dim=dim, **options), x.movedim(-1, axis), ulps=100)
    assert_close(
        tsa.banded_matvec(bands, b, dim=dim, **options), product.movedim(-1, axis), ulps=100
    )
    return x.movedim(-1, axis)


@both_ways
@pytest.mark.parametrize("periodic", [False, True], ids=["open", "periodic"])
@pytest.mark.parametrize("k", [0, 1, 2, 3, 4, 5, 8])
def test_every_width(k, periodic, transpose, device, dtype):
    for m, batch in [(1, 2), (2, 1), (3, 17), (k + 2, 3), (37, 70)]:
        bands, b = random_bands(k, m, batch, dtype=dtype), uniform(m, batch, dtype=dtype)
        matrix = dense([wide(band) for band in bands], transpose, periodic)
        *bands, b = on(device, *bands, b)
        x = check_all(bands, b, matrix, 0, periodic=periodic, transpose=transpose)

        factor = tsa.factor_banded(bands, dim=0, periodic=periodic)
        assert_close(factor.solve(b, transpose=transpose), x, ulps=100)
        for got, wanted in zip(factor.slogdet(), torch.linalg.slogdet(matrix), strict=True):
            assert_close(got, wanted)


def test_gtsv_with_a_zero_leading_pivot(device, dtype):
    rows = [[math.nan, 2, 1, 1], [0, 1, 0, 3], [1, 3, 2, math.nan], [2, 13, 10, 15]]
    *bands, b = on(device, *torch.tensor(rows, dtype=dtype))
    assert_close(ops.gtsv_interleaved_batch(*bands, b), torch.arange(1.0, 5).to(wide(b).dtype))
    sign, log = tsa.factor_banded(bands).slogdet()
    assert_close(sign * log.exp(), torch.tensor(4.0).to(wide(b).dtype))


@given(data=st.data())
def test_any_axis_and_form_of_band(data, device):
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    k, m = data.draw(st.integers(0, 3)), data.draw(st.integers(1, 40))
    batch = data.draw(st.lists(st.sampled_from([1, 2, 19, 70]), max_size=2))
    dim = data.draw(st.integers(-len(batch) - 1, len(batch)))
    periodic, transpose = data.draw(st.booleans()), data.draw(st.booleans())
    given_bands, full = [], []
    for offset, band in enumerate(random_bands(k, m, *batch), -k):
        form = data.draw(st.sampled_from(["number", "0-d", "1-D", "full", "per system", "shared"]))
        first = band[(slice(None), *(slice(0, 1),) * len(batch))]
        band = {"full": band, "per system": band[:1], "1-D": first, "shared": first}.get(
            form, first[:1]
        )
        full.append(wide(band).expand(m, *batch))
        if form in ("1-D", "full", "shared") and not periodic and data.draw(st.booleans()):
            band = band[max(-offset, 0) : max(m - max(offset, 0), 0)]
        if form in ("number", "0-d"):
            given_bands.append(band.item() if form == "number" else band.reshape(()).to(device))
        else:
            given_bands.append(
                (band.flatten() if form == "1-D" else band.movedim(0, dim)).contiguous().to(device)
            )
    b = uniform(m, *batch).movedim(0, dim).contiguous().to(device)

    x = check_all(
        given_bands,
        b,
        dense(full, transpose, periodic),
        dim,
        periodic=periodic,
        transpose=transpose,
    )

    if (
        isinstance(given_bands[k], torch.Tensor)
        and given_bands[k].numel() == b.numel()
        and given_bands[k].dim()
    ):
        factor = tsa.factor_banded(given_bands, dim=dim, periodic=periodic)
        assert_close(factor.solve(b, transpose=transpose), x)


def test_other_ranks_broadcast_when_dim_is_last(device):
    bands = random_bands(1, 6, 4, 1)
    given_bands = on(device, *(band.movedim(0, -1) for band in bands))
    factor = tsa.factor_banded(given_bands)
    for shape in [(6,), (3, 6), (2, 1, 3, 6)]:
        b = uniform(*shape).to(device)
        assert_close(factor.solve(b), check_all(given_bands, b, dense(list(map(wide, bands))), -1))


def test_the_output_has_the_layout_of_b(device):
    b = uniform(5, 6, 7).to(device)
    assert all(tsa.solve_banded([1, 4, 1], b, dim=dim).is_contiguous() for dim in range(3))


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(0,), (0, 3), (4, 0)])
def test_empty_sizes(shape, periodic, device):
    d, b = on(device, torch.ones(shape), torch.ones(shape))
    bands, options = [0.1, d.requires_grad_(), 0.1], {"dim": 0, "periodic": periodic}
    factor = tsa.factor_banded(bands, **options)
    sign, log = factor.slogdet()
    outputs = [
        tsa.solve_banded(bands, b, **options),
        tsa.banded_matvec(bands, b, **options),
        factor.solve(b),
    ]
    assert [out.shape for out in outputs] == [shape] * 3
    assert (sign.tolist(), log.tolist()) == (
        torch.ones(shape[1:]).tolist(),
        torch.zeros(shape[1:]).tolist(),
    )
    assert torch.autograd.grad(sum(out.sum() for out in (*outputs, log)), d)[0].shape == shape


@pytest.mark.parametrize("m", [2, 5, 8])
def test_periodic_where_the_matrix_without_corners_is_singular(m, device):
    b = uniform(m).to(device)
    assert_close(tsa.solve_banded([0, 0, 1], b, periodic=True), b.roll(1))


@both_ways
@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("penalty", [1, 1e20], ids=["plain rows", "penalty rows"])
@pytest.mark.parametrize(
    "matrix_batch, batch", [((1,), (300,)), ((3, 1), (3, 70)), ((1, 20), (60, 20))]
)
def test_shared_and_stored_factors_are_as_accurate(
    matrix_batch, batch, penalty, k, transpose, device
):
    bands, b = random_bands(k, 30, *matrix_batch), uniform(30, *batch)
    bands[k][0] *= penalty
    *moved, rhs = on(device, *bands, b)
    for x in (
        tsa.solve_banded(moved, rhs, dim=0, transpose=transpose),
        tsa.factor_banded(moved, dim=0).solve(rhs, transpose=transpose),
    ):
        assert backward_error([*bands, b], x, transpose) < 1e-5


def test_numbers_are_not_rounded_to_a_half_type(device):
    b = torch.ones(64, dtype=torch.bfloat16, device=device)
    expected = tsa.solve_banded([-1, 2.005, -1], b.float()).bfloat16()
    assert torch.equal(tsa.solve_banded([-1, np.float32(2.005), np.int64(-1)], b), expected)
    assert torch.equal(
        tsa.factor_banded([-1, 2.005, -b], periodic=True).solve(b),
        tsa.solve_banded([-1, 2.005, -1], b, periodic=True),
    )
    assert_close(tsa.banded_matvec([0, 1e5, 0], b.half() / 128), torch.full((64,), 1e5 / 128))


def test_slots_that_coincide_are_not_added_in_a_half_type(device):
    # The matrix is [[257, 256], [256, 257]], and bfloat16 has no 257.
    ones = torch.ones(2, dtype=torch.bfloat16, device=device)
    bands = [256 * ones, 128 * ones, ones, 128 * ones, 0 * ones]
    b = torch.tensor([1, -1]).to(ones)
    assert_close(tsa.solve_banded(bands, b, periodic=True), [1, -1])
    assert_close(tsa.factor_banded(bands, periodic=True).solve(b), [1, -1])


def test_a_diagonal_factor_checks_batch_axes(device):
    factor = tsa.factor_banded([torch.ones(2, 4, device=device)])
    with pytest.raises(ValueError, match=r"solve: b has batch axes \[3\]; they must broadcast"):
        factor.solve(torch.ones(3, 4, device=device))


def test_a_diagonal_matrix_keeps_its_rows_apart(device):
    d, b = on(device, torch.full((3,), 2.0), torch.tensor([1, math.inf, 1]))
    assert tsa.banded_matvec([d], b).tolist() == [2, math.inf, 2]
    assert (
        tsa.solve_banded([2], b).tolist()
        == tsa.factor_banded([d]).solve(b).tolist()
        == [0.5, math.inf, 0.5]
    )


def test_a_factor_is_a_snapshot(device):
    d, b = on(device, uniform(5) + 4, uniform(5))
    factor, expected = tsa.factor_banded([1, d, 1]), tsa.solve_banded([1, d, 1], b)
    d.zero_()
    assert_close(factor.solve(b), expected)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_the_sign_of_a_determinant(k, device):
    bands = [uniform(9, 200).round() for _ in range(2 * k + 1)]
    determinant = torch.linalg.det(dense(list(map(wide, bands)))).round()
    sign, log = tsa.factor_banded(on(device, *bands), dim=0).slogdet()
    assert torch.equal((sign * log.exp()).cpu().round().double(), determinant)


def test_known_determinants(device):
    rows = [[0, 0, 2, 1, 1], [0, 0, 1, 1, 2], [0, 3, 1, 4, 5], [1, 1, 2, 1, 0], [2, 1, 1, 0, 0]]
    sign, log = tsa.factor_banded(on(device, *torch.tensor(rows).float())).slogdet()
    assert_close(sign * log.exp(), -168.0)
    singular = tsa.factor_banded(on(device, *bands_of([[1.0, 2], [0, 0]], 1)), dim=0).slogdet()
    assert [part.item() for part in singular] == [0, -math.inf]


@pytest.mark.only("cpu")
def test_a_million_logarithms_are_summed_accurately():
    _, log = tsa.factor_banded([1, torch.full((10**6,), 2.5), 1]).slogdet()
    assert abs(log.item() - (10**6 * math.log(2) + math.log(4 / 3))) < 0.5


@pytest.mark.only("cpu")
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_a_determinant_far_outside_the_range(scale):
    d = torch.full((50, 600), 2 * scale, dtype=torch.float64)
    d[7, 1] = math.nan
    _, log = tsa.factor_banded([-scale, d, -scale], dim=0).slogdet()
    assert log[1].isnan()
    assert_close(log[2:], torch.full_like(log[2:], 50 * math.log(scale) + math.log(51)))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("transpose", [False, True])
def test_a_factor_beyond_the_cache(transpose):
    *bands, b = uniform(6, 40, 20_000).unbind()
    bands[2] += 6
    x = tsa.factor_banded(bands, dim=0).solve(b, transpose=transpose)
    assert_close(tsa.banded_matvec(bands, x, dim=0, transpose=transpose), b)


def test_errors(device):
    d, b = on(device, uniform(5), uniform(3, 5))

    def error(kind, bands, function=tsa.solve_banded, **options):
        return message_of(
            kind, function, bands, *([] if function is tsa.factor_banded else [b]), **options
        )

    assert error(TypeError, b) == (
        """solve_banded: bands is a Tensor; it must be a list of bands, lowest first and indexed by row. For a tensor stacked that way, pass list(bands). SciPy's `ab` is indexed by column: pass [ab[k - j].roll(-j, -1) for j in range(-k, k + 1)]"""
    )
    assert error(ValueError, [d, d]) == (
        """solve_banded: there are 2 bands; it must be an odd number up to 17, with the diagonal in the middle. A missing band is 0"""
    )
    assert "19 bands" in error(ValueError, [d] * 19)
    assert error(TypeError, [1, [1, 2], 1]) == (
        """solve_banded: bands[1] is a list; it must be a tensor or a number"""
    )
    assert error(ValueError, [d], dim=2) == (
        """solve_banded: dim is 2 but b has 2 axes; it must be one of them"""
    )
    assert error(ValueError, [d, 1, 0], dim=0) == (
        """solve_banded: bands[0] has 5 entries along dim; it must have 3, or 2 as a diagonal has. A 1-D band always runs along dim: to give each system its own number, keep dim as an axis of size 1"""
    )
    assert error(ValueError, [d[1:], d, d], periodic=True) == (
        """solve_banded: bands[0] has 4 entries along dim; it must have 5. A 1-D band always runs along dim: to give each system its own number, keep dim as an axis of size 1"""
    )
    assert error(ValueError, [b[None]], dim=0) == (
        """solve_banded: bands[0] has shape [1, 3, 5], beside a tensor of shape [3, 5]; unless dim is -1, it must be 1-D or have that tensor's 2 axes. Add axes of size 1 with unsqueeze"""
    )
    assert error(ValueError, [b[:2]]) == (
        """solve_banded: bands[0] has shape [2, 5]; its axes other than dim must broadcast with the other arguments', [3]"""
    )
    assert error(TypeError, [1j, d, 1]) == (
        """solve_banded: bands[0] is complex; for torch.float32 it must be real"""
    )
    for function in (tsa.solve_banded, tsa.banded_matvec):
        for periodic in (False, True):
            assert "bands[2] has dtype torch.float16" in error(
                TypeError, [1, d, d.half()], function, periodic=periodic
            )
    assert error(ValueError, [1, 2, 1], tsa.factor_banded) == (
        """factor_banded: no band tells the size; give the diagonal as d.expand(m)"""
    )
    assert error(ValueError, [d, 2, d], tsa.factor_banded) == (
        """factor_banded: the bands fit both m = 5 and m = 6; give the diagonal with all m entries, as d.expand(m)"""
    )
    assert message_of(ValueError, tsa.factor_banded([d]).solve, b.T) == (
        """solve: b has shape [5, 3]; it must have 5 entries along dim -1 and, unless that is the last axis, the bands' 1 axes"""
    )
    assert "fit both m = 1 and m = 2" in error(ValueError, [d[:1], 3, d[:1]], tsa.factor_banded)
    assert "unless dim is -1" in message_of(ValueError, tsa.solve_banded, [b.T], d, dim=0)
    assert "floating" in message_of(
        NotImplementedError, tsa.banded_matvec, [0.5] * 3, b.long(), periodic=True
    )
    assert tsa.factor_banded([d[2:], d[1:], 9, d[1:], d[2:]]).solve(b).shape == b.shape
