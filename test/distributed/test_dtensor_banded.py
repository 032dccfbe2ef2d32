from functools import partial

import pytest
import torch
from ranks import collectives, compare, names, on_ranks, spread, whole_of
from support import message_of, ops, refused_before_2_10
from torch.distributed.tensor import Partial, Replicate, Shard

import torch_sparse_ascend as tsa

R, S0, S1, S2 = Replicate(), Shard(0), Shard(1), Shard(2)
# gloo's DTensor moves a shard to another axis by an all-gather.
MOVE = "all_gather_into_tensor"


def bands_of(count, *shape, dtype=None):
    return [torch.rand(shape, dtype=dtype) + 5 * (j == count // 2) for j in range(count)]


def factored_solve(bands, b, *, transpose=False, **options):
    return tsa.factor_banded(bands, **options).solve(b, transpose=transpose)


FUNCTIONS = [tsa.solve_banded, tsa.banded_matvec, factored_solve]


@on_ranks("2", "3")
@pytest.mark.parametrize("count", [3, 5])
def test_ops_on_a_sharded_batch_do_not_communicate(mesh, count):
    op = ops.gtsv_interleaved_batch if count == 3 else ops.gpsv_interleaved_batch
    # Even, uneven and empty shards. Equal shapes follow each other with other flags.
    for batch in 6, 5, 2, 1, 0:
        for transpose in False, True:
            operands = [(t, S1) for t in (*bands_of(count, 7, batch), torch.randn(7, batch))]
            x, *calls = compare(mesh, lambda *t, f=transpose: op(*t, transpose=f), *operands)
            assert (x.placements, calls) == ((S1,), [[], []])


@on_ranks("2", "3")
def test_a_shared_matrix_costs_only_the_reduction_of_its_gradient(mesh):
    for batch in 5, 2:
        bands, b = bands_of(3, 7, 1), (torch.randn(7, batch), S1)
        # A DTensor's gradient stays a pending sum, and a plain tensor's is reduced at once.
        for placed, reductions in (R, []), (None, ["all_reduce"] * 3):
            operands = [(band, placed) for band in bands]
            _, *calls = compare(mesh, ops.gtsv_interleaved_batch, *operands, b, order=2)
            assert calls == [[], reductions]


@on_ranks("3")
def test_any_mix_of_placements_is_right(mesh):
    choices = [None, R, S0, S1, S2, Partial()]
    dl, d, du = bands_of(3, 4, 1, 2)
    for of_d in choices:
        for of_b in choices[1:]:
            operands = (dl, R), (d, of_d), (du.expand(4, 5, 2), S1), (torch.randn(4, 5, 1), of_b)
            compare(mesh, ops.gtsv_interleaved_batch, *operands)
            compare(mesh, lambda d, b: tsa.solve_banded([1, d, 2], b, dim=0), *operands[1::2])


@on_ranks("2x2")
def test_two_mesh_dimensions(mesh):
    (d,), b = bands_of(1, 5, 3, 1), torch.randn(5, 3, 7)
    for of_d, of_b, of_x, moves in [
        ((S1, R), (S1, S2), (S1, S2), 0),
        ((R, R), (S2, S2), (S2, S2), 0),
        (None, (R, S2), (R, S2), 0),
        ((S1, R), (S1, S0), (S1, S2), 1),
        ((S0, Partial()), (Partial(), S2), (S1, S2), 3),
    ]:
        for function in (
            lambda d, b: ops.gtsv_interleaved_batch(d.sin(), d, d.cos(), b),
            lambda d, b: factored_solve([1, d, 2], b, dim=0, periodic=True),
        ):
            x, forward, _ = compare(mesh, function, (d, of_d), (b, of_b), order=2)
            assert x.placements == of_x
            assert bool(forward) == bool(moves)


@on_ranks("3")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions_take_every_form_of_band(mesh, function):
    m = 6
    for dim, shape, axis in (0, [m, 2, 4], 1), (1, [5, m, 2], 0), (-1, [2, 4, m], 1):
        for periodic, transpose in (False, False), (False, True), (True, False), (True, True):
            options = {"dim": dim, "periodic": periodic, "transpose": transpose}
            shared = [n if a == dim % 3 else 1 for a, n in enumerate(shape)]
            operands = [
                (torch.rand(()), R),
                (torch.rand(m if periodic else m - 1), R),
                (torch.rand(shape) + 5, Shard(axis)),
                (torch.rand(shared), R),
                (torch.randn(shape), Shard(axis)),
            ]
            x, *calls = compare(
                mesh, lambda *t, o=options: function([*t[:4], 0.25], t[4], **o), *operands
            )
            assert (x.placements, calls) == ((Shard(axis),), [[], []])


@on_ranks("2")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions_broadcast_between_ranks_of_tensors(mesh, function):
    for d, b, placed in [
        ((torch.rand(3, 2, 6) + 5, S0), (torch.randn(6), R), S0),
        ((torch.rand(3, 6) + 5, S0), (torch.randn(2, 3, 6), None), S1),
        ((torch.rand(6) + 5, S0), (torch.randn(3, 6), S0), S0),
        ((torch.rand(6) + 5, None), (torch.randn(6), S0), R),
    ]:
        for build in lambda d: [d], lambda d: [1, d, 2]:
            x, _, _ = compare(mesh, lambda d, b, build=build: function(build(d), b), d, b, order=2)
            assert x.placements == (placed,)


@on_ranks("2", "3")
def test_adi_moves_the_grid_once_for_each_direction(mesh):
    def step(r, u):
        for dim in 0, 1:
            explicit = tsa.banded_matvec([r, 1 - 2 * r, r], u, dim=1 - dim)
            u = tsa.solve_banded([-r, 1 + 2 * r, -r], explicit, dim=dim)
        return u

    u, *calls = compare(mesh, step, (torch.tensor(0.3), R), (torch.randn(7, 5), S0), order=2)
    assert u.placements == (S0,)
    assert [kind.count(MOVE) for kind in calls] == [2, 2]
    assert calls[0] == [MOVE] * 2


@on_ranks("3", "2x2")
def test_slogdet(mesh):
    for periodic, dtype, part in [
        (False, torch.float64, 1),
        (True, torch.complex128, 0),
        (True, torch.complex128, 1),
    ]:

        def determinant(d, du, periodic=periodic, part=part):
            return tsa.factor_banded([1, -d, du], periodic=periodic).slogdet()[part]

        d, du = torch.rand(2, 4, 5, dtype=dtype) + 3, torch.rand(5, dtype=dtype)
        x, *calls = compare(mesh, determinant, (d, S1), (du, R), order=1 if periodic else 2)
        assert (x.placements[-1], calls) == (S1, [[], []])


@on_ranks("3", "2x2")
def test_whittaker(mesh):
    y = torch.randn(4, 9)
    y[1, 3] = torch.nan
    for lam, weights, of_y, forward in [
        ((torch.tensor(2.0), R), (torch.rand(9), R), S0, []),
        ((torch.rand(4, 1), S0), (torch.rand(4, 9), S0), S0, []),
        ((torch.rand(4, 1), None), (torch.rand(9), None), S1, [MOVE]),
    ]:
        z, *calls = compare(mesh, tsa.whittaker, (y, of_y), lam, weights)
        assert (z.placements[-1], calls[0]) == (S0, forward)
        assert forward or not calls[1]
    compare(mesh, lambda y, lam: tsa.whittaker(y, lam, dim=0), (y.T, S1), (torch.rand(4), S0))
    compare(mesh, lambda y: tsa.whittaker(y, 3.0), (y, S0))
    positions = torch.rand(4, 9).add(0.5).cumsum(1)
    for x in positions, positions[0]:
        smooth = partial(tsa.whittaker, order=3, positions=x)
        compare(mesh, smooth, (y, S0), (torch.rand(6), R))
    compare(mesh, lambda y: tsa.whittaker(y, tsa.whittaker_lam(y)), (y, S0))


@on_ranks("3")
def test_in_place_op_keeps_the_placements_of_x(mesh):
    def overwrite(*operands):
        x = operands[-1].clone()
        ops.gpsv_interleaved_batch_(*operands[:-1], x)
        return x

    for of_bands, of_x in (S1, S1), (R, S0), (S1, R), (R, Partial()):
        operands = [*((band, of_bands) for band in bands_of(5, 6, 4)), (torch.randn(6, 4), of_x)]
        x, *calls = compare(mesh, overwrite, *operands)
        assert of_x.is_partial() or x.placements == (of_x,)
        assert of_x != S1 or calls == [[], []]


@on_ranks("2")
def test_overwriting_what_backward_needs_raises_as_for_plain_tensors(mesh):
    for solve in ops.gtsv_interleaved_batch, lambda *t: tsa.solve_banded(t[:3], t[3], dim=0):
        for written in "dl", "b", "x":
            dl, d, du, b = (spread(t, mesh, S1) for t in (*bands_of(3, 6, 3), torch.randn(6, 3)))
            x = solve(dl, d.requires_grad_(), du, b)
            {"dl": dl, "b": b, "x": x}[written].mul_(2)
            if written == "b":
                x.sum().backward()
            else:
                with pytest.raises(RuntimeError, match=r"modified (by an )?inplace"):
                    x.sum().backward()


@on_ranks("2")
def test_other_dtypes_and_modes(mesh):
    (d,), b = bands_of(1, 6, 3, dtype=torch.float32), torch.randn(6, 3, dtype=torch.float32)
    for function in *FUNCTIONS, lambda bands, b, dim: ops.gtsv_interleaved_batch(b, bands[1], b, b):
        for dtype, mode in [
            (torch.bfloat16, torch.no_grad()),
            (torch.complex64, torch.inference_mode()),
            (torch.float32, torch.autocast("cpu")),
        ]:
            given = [spread(t.to(dtype), mesh, S1) for t in (d, b)]
            with mode:
                expected = function([0.1, d.to(dtype), 0.2], b.to(dtype), dim=0)
                actual = function([0.1, given[0], 0.2], given[1], dim=0)
            torch.testing.assert_close(whole_of(actual), expected)


@on_ranks("3", "2x2")
def test_torch_func_reaches_the_private_ops(mesh):
    def loss(d, b):
        x = tsa.solve_banded([1, d, 2], tsa.banded_matvec([d, d, 1], b, dim=0), dim=0)
        factor = ops._banded_factor([d.detach() / 4, d.detach(), d.detach() / 5])
        inverse = ops._banded_inverse([t.detach() for t in (d / 4, d, d / 5)], factor)
        log_det = ops._banded_log_det([t.detach() for t in (d / 4, d, d / 5)], factor)
        return (x.square() * inverse.sum(0) * log_det).sum()

    b = torch.randn(6, 4)
    for d, placed in (torch.rand(6, 1) + 5, R), (torch.rand(6, 4) + 5, S1):
        gradient = torch.func.grad(loss, (0, 1))
        with refused_before_2_10("unbind"):
            actual = gradient(spread(d, mesh, placed), spread(b, mesh, S1))
            torch.testing.assert_close([t.full_tensor() for t in actual], list(gradient(d, b)))

    mapped = torch.vmap(lambda b: tsa.solve_banded([1, 4, 2], b), 1, 1)
    torch.testing.assert_close(mapped(spread(b, mesh, S1)).full_tensor(), mapped(b))


@on_ranks("2")
def test_bad_input_raises_on_every_rank_before_any_collective(mesh):
    # Rank 0's shards of these would fit each other.
    d, b = spread(torch.ones(4, 5), mesh, S1), spread(torch.ones(4, 6), mesh, S1)
    with collectives() as calls:
        mismatch = message_of(ValueError, tsa.solve_banded, [1, d, 1], b, dim=0)
        message_of(ValueError, ops.gtsv_interleaved_batch, d, d, d, b)
        message_of(TypeError, ops.gtsv_interleaved_batch, b, b.float(), b, b)
        message_of(ValueError, tsa.solve_banded, [1, torch.ones(7), 1], b, dim=0)
        elsewhere = message_of(ValueError, tsa.solve_banded, [torch.ones(6, device="meta")], b)
    assert names(calls) == []
    assert mismatch == (
        "solve_banded: bands[1] has shape [4, 5] but b has [4, 6]; along the sharded axis, "
        "bands[1] must have size 6 or 1"
    )
    assert "bands[0] is on meta but b is on cpu" in elsewhere


@on_ranks("2x2")
def test_operands_must_share_a_mesh(mesh):
    line = type(mesh).from_group(mesh.get_group(1), "cpu")
    d, b = spread(torch.ones(4), line, R), spread(torch.ones(4), mesh, R)
    assert "must be on one mesh" in message_of(ValueError, tsa.solve_banded, [d], b)
