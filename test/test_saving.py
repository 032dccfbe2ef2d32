"""Every public object comes back whole from torch.save, pickle and copy."""

import copy
import pickle
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from support import assert_close, leaves, saved, uniform

import torch_sparse_ascend as tsa
from torch_sparse_ascend._core.torch_private import IS_BEFORE_2_10

ROUTES = {
    "torch.save": lambda thing: torch.load(saved(thing)),
    "older format": lambda thing, **options: torch.load(
        saved(thing, _use_new_zipfile_serialization=False), **options
    ),
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing)),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
}
# There torch_npu cannot load even a plain tensor from the older format, or onto the meta device.
HAS_EARLY_NPU = IS_BEFORE_2_10 and hasattr(torch, "npu")
every_route = pytest.mark.parametrize(
    "route", [name for name in ROUTES if not (HAS_EARLY_NPU and name == "older format")]
)


def objects(device):
    """Each with a function that uses all of it."""
    row, col = torch.tensor([[2, 0, 1, 2, 0, 2], [2, 1, 1, 0, 0, 0]], device=device)
    (values,) = leaves([uniform(6, low=1, high=2).to(device)])
    A, x = tsa.SparseMatrix.from_coo(row, col, values, (3, 3)), uniform(3).to(device)
    yield from ((B, lambda B: torch.cat([B @ x, B.values])) for B in (A, A.T, A.packed(), 2 * A))
    yield tsa.SolvePlan(A, upper=False, unitriangular=True), lambda plan: plan(values, x)
    yield tsa.SumPlan(A, A.T), lambda plan: plan(values, values).to_dense()
    yield tsa.ProductPlan(A, A.T), lambda plan: plan(values, values).to_dense()
    yield tsa.factor_banded([1, values[:3] + 4, 2]), lambda factor: factor.solve(x)


def test_every_public_class_is_covered(device):
    classes = {value for name in tsa.__all__ if isinstance(value := getattr(tsa, name), type)}
    # The distributed tests have the other.
    assert {type(thing) for thing, _ in objects(device)} == classes - {tsa.RowShardedMatrix}


@every_route
def test_round_trip(route, device):
    things, uses = zip(*objects(device), strict=True)
    together = ROUTES[route](things)
    for thing, loaded, use in zip(things, together, uses, strict=True):
        assert torch.equal(use(loaded), use(thing))
        assert torch.equal(use(ROUTES[route](thing)), use(thing))


@every_route
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("m, k", [(1, 1), (2, 2), (4, 2), (5, 2), (9, 1), (6, 0)])
def test_factors_of_every_form(m, k, periodic, route, device, dtype):
    for shape, dim in ((m,), 0), ((m, 3), 0), ((2, m, 3), -2):
        bands = [uniform(*shape, dtype=dtype).to(device) + 9 * (j == k) for j in range(2 * k + 1)]
        for given in bands, [*[0.1] * k, *leaves(bands[k:])]:
            factor = tsa.factor_banded(given, dim=dim, periodic=periodic)
            loaded, b = ROUTES[route](factor), uniform(*shape, dtype=dtype).to(device)
            assert torch.equal(loaded.solve(b), factor.solve(b))
            assert all(map(torch.equal, loaded.slogdet(), factor.slogdet()))


def test_a_factor_is_stored_as_the_bands_that_it_was_given():
    bands = [uniform(2, 7) for _ in range(3)]
    state = tsa.factor_banded(bands, periodic=True).__getstate__()
    assert all(map(torch.equal, state.pop("bands"), bands))
    assert state == {"format": 1, "dim": -1, "periodic": True, "dtype": torch.float32}


@pytest.mark.only("cpu")
@pytest.mark.parametrize("name", ["older_format_1.pt", "factor_format_1.pt"])
def test_stored_files_still_open(name):
    """Version 0.2.0 wrote the first, in torch.save's older format."""
    stored = torch.load(Path(__file__).with_name("files") / name, weights_only="older" not in name)
    x = torch.tensor([1.0, 2, 3])
    assert_close(stored["factor"].solve(torch.tensor([11.0, 15, 16])), x)
    if "older" in name:
        assert (stored["matrix"] @ x).tolist() == [8, 3, 13]
        assert stored["plan"](stored["matrix"].values, x * x).tolist() == pytest.approx(
            [-1.75, 8 / 3, 2.25]
        )


def test_the_older_format_loads_on_the_cpu_and_never_gives_unread_data(device):
    x = torch.ones(3)
    factor = tsa.factor_banded([0, 2 * x.to(device), 0])
    assert torch.equal(ROUTES["older format"](factor, map_location="cpu").solve(x), x / 2)
    with pytest.raises(ValueError, match=r"needs torch 2\.10") if HAS_EARLY_NPU else nullcontext():
        assert torch.equal(ROUTES["older format"](factor).solve(x.to(device)).cpu(), x / 2)


@pytest.mark.xfail(HAS_EARLY_NPU, reason="this torch_npu cannot", raises=pickle.UnpicklingError)
def test_loading_on_the_meta_device(device):
    things = [thing for thing, _ in objects(device)]
    *matrices, solve, _, _, factor = torch.load(saved(things), map_location="meta")
    x = torch.empty(3, device="meta")
    assert all((A @ x).is_meta and A.nnz > 0 for A in matrices)
    assert factor.solve(x).shape == (3,)
    with pytest.raises(NotImplementedError, match="the plan is on the meta device"):
        solve(matrices[0].values, x)


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda state: state.update(values=torch.ones(2, 2)), "only a single matrix"),
        (lambda state: state.update(values=torch.ones(3)), "one value per entry"),
        (lambda state: state.update(order=torch.tensor([0, 0])), "not a permutation"),
        (lambda state: state.update(col=torch.tensor([0, 2]).int()), r"col\[1\] is 2"),
        (lambda state: state.pop("crow"), "the file lacks 'crow'"),
        (lambda state: state.update(format=2), "from a newer torch_sparse_ascend"),
    ],
)
def test_a_damaged_matrix_is_refused(edit, message):
    state = tsa.SparseMatrix(torch.eye(2)).packed().__getstate__()
    edit(state)
    with pytest.raises(ValueError, match=message):
        object.__new__(tsa.SparseMatrix).__setstate__(state)


def test_a_damaged_matrix_in_the_older_format_spoils_no_other():
    damaged, whole = (tsa.SparseMatrix(torch.eye(2)) for _ in range(2))
    damaged._rows.col[0] = 77
    damaged, whole = ROUTES["older format"]([damaged, whole])
    assert torch.equal(whole.to_dense(), torch.eye(2))
    with pytest.raises(ValueError, match=r"it did not load: .*col\[0\] is 77"):
        damaged @ torch.ones(2)
