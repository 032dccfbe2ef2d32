"""Right kernels give torch's answers, undefined memory gives NaN, and the float modes bite."""

from math import inf, nan

import pytest
import stand_in
import torch
from model_kernels import CHIP, launch
from torch.nn.functional import pad

CALLS = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Sqrt": lambda a, b: a.double().sqrt().float(),
    "Abs": lambda a, b: a.abs(),
    "Adds": lambda a, b: a + 0.5,
    "Muls": lambda a, b: a * 0.5,
    "Maxs": lambda a, b: a.clamp(min=0.5),
    "Mins": lambda a, b: a.clamp(max=0.5),
    "Duplicate": lambda a, b: torch.full_like(a, 0.5),
    "MulAddDst": lambda a, b: a * b + 0.5,
    "ShiftRight": lambda a, b: (a.view(torch.int32) >> 1).view(torch.float32),
    "LT": lambda a, b: a.where(a < b, b),
    "GT": lambda a, b: a.where(a > b, b),
    "EQ": lambda a, b: a.where(a == b, b),
    "LE": lambda a, b: a.where(a <= b, b),
    "GE": lambda a, b: a.where(a >= b, b),
    "NE": lambda a, b: a.where((a < b) | (a > b) if CHIP == "a2" else a != b, b),
    "CompareScalar": lambda a, b: a.where(b > 0, 0.5),
}

MOVES = {
    "Gather": lambda a: a[5:35:3],
    "GatherMask, even": lambda a: a[0::2],
    "GatherMask, odd": lambda a: a[1::2],
    "Brcb": lambda a: a[:8].repeat_interleave(8),
    "Mul": lambda a: pad((a.view(4, 16) * a[:32].view(4, 8).repeat(1, 2))[:, :12], (0, 4)),
    "WholeReduceSum": lambda a: pad(a.view(4, 16)[:, :12].sum(1, keepdim=True), (0, 1)),
}


def assert_same(actual, expected, msg=None):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, msg=msg)


def result_of(kernel, x, shape, option=0, blocks=1):
    x, y = x.npu(), torch.zeros(shape, device="npu")
    launch(kernel, x, y, option, blocks)
    return y.cpu()


def every_call(x):
    return dict(zip(CALLS, result_of("every_call", x, (len(CALLS), 64)), strict=True))


@pytest.fixture
def x():
    return torch.randn(2, 64, generator=torch.Generator().manual_seed(0))


def test_each_call_matches_torch(x):
    x[:, :7] = torch.tensor([[nan, 1, inf, 0, 1, 0, -0.0], [1, nan, inf, 0, 0, -0.0, 0]])

    for name, result in every_call(x).items():
        expected = CALLS[name](*x)
        assert_same(result, expected, msg=name)
        if name in ("LT", "GT", "EQ", "LE", "GE", "NE"):  # only zeros show which tie was chosen
            assert torch.equal(result[5:7].signbit(), expected[5:7].signbit()), name


def test_each_move_matches_torch():
    a = torch.arange(1.0, 65.0)
    for name, result in zip(MOVES, result_of("every_move", a, (len(MOVES), 64)), strict=True):
        expected = MOVES[name](a).flatten()
        assert_same(result, pad(expected, (0, 64 - len(expected))), msg=name)


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_casts_round_as_torch_does(narrow):
    # Every 16-bit value, each midpoint between two of them, and the floats next to those.
    exact = torch.arange(-(2**15), 2**15).short().view(narrow).double()
    middle = ((exact + exact.roll(1)) / 2).float()
    x = torch.cat(
        [exact.float(), middle, middle.nextafter(middle * 2), middle.nextafter(middle / 2)]
    )
    x[:2] = torch.tensor([65520.0, torch.finfo().max])

    y = result_of("round_trip", x, x.shape, narrow == torch.float16, blocks=len(x) // 64)

    assert_same(y, x.to(narrow).float())


@pytest.mark.parametrize(("right_padding", "tail"), [(0, nan), (1, 7.0)])
def test_unwritten_ub_and_unrequested_padding_are_nan(right_padding, tail):
    y = result_of("padded_rows", torch.arange(8.0), (3, 8), right_padding)

    assert_same(y, torch.tensor([[0, 1, 2] + [tail] * 5, [nan] * 8, [5, 6, 7] + [tail] * 5]))


def test_subnormals():
    x = torch.tensor([[1e-40], [1.0]]).repeat(1, 64)
    with stand_in.configure(flush_subnormals=True):
        flushed = every_call(x)
    default = every_call(x)

    for name in ("Mul", "Muls", "Div", "Sqrt"):
        assert not flushed[name].any()
        assert default[name].any() == (CHIP == "a2" or name in ("Mul", "Muls"))


def test_perturbation_moves_only_sqrt_and_div_by_one_ulp(x):
    exact = every_call(x.abs())
    with stand_in.configure(perturb_ulp=True):
        moved = every_call(x.abs())

    for name in CALLS:
        ulps = moved[name].view(torch.int32) - exact[name].view(torch.int32)
        assert set(ulps.tolist()) == ({-1, 1} if name in ("Sqrt", "Div") else {0}), name
