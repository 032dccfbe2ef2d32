"""One matrix, plan or factor serves many threads, processes and steps."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("cpu")


class Model(torch.nn.Module):
    """Goes through every family. By default it is large enough for the kernels to use threads."""

    def __init__(self, m=2000):
        super().__init__()
        row = torch.arange(m).repeat(6)
        col = torch.cat([row[:m], torch.randint(m, (5 * m,))])
        values = torch.rand(6 * m) / 10 + (row == col)
        self.A = A = tsa.SparseMatrix.from_coo(row, col, values, (m, m))
        self.packed, self.solve = A.packed(), tsa.SolvePlan(A, upper=True)
        self.add, self.multiply = tsa.SumPlan(A, A.T), tsa.ProductPlan(A, A)
        self.factor = tsa.factor_banded([-1, torch.full((m,), 3.0), -1], dim=0, periodic=True)
        self.values = torch.nn.Parameter(values.clone())
        self.diagonal = torch.nn.Parameter(torch.full((m,), 3.0))
        self.triangle = torch.nn.Parameter(torch.eye(40) + 0.01)

    def forward(self, x):
        values, bands = self.values, [-1, self.diagonal, -1]
        x = self.solve(values, x) + (self.packed @ x[:, 0])[:, None]
        x = self.add(values, values) @ x + self.multiply(values, values).T @ x
        x = self.factor.solve(x) + tsa.solve_banded(bands, x, dim=0)
        x = tsa.whittaker(tsa.banded_matvec(bands, x, dim=0), 2.0, dim=0)
        x = tsa.triangular_solve(self.triangle, x, upper=True, left=False)
        x = tsa.trmm(self.triangle, x, upper=False, left=False)
        return tsa.sddmm(self.A, x, x.T).mean() + tsa.factor_banded(bands).slogdet()[1] / len(x)

    def gradients(self, x):
        return torch.autograd.grad(self(x), list(self.parameters()))


@pytest.fixture
def work():
    """The model, some inputs, and its gradients from this thread, with two workers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    model, inputs = Model(), list(torch.rand(4, 2000, 40))
    yield model, inputs, [model.gradients(x) for x in inputs]
    torch.set_num_threads(threads)


def test_python_threads(work):
    model, inputs, expected = work
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(model.gradients, inputs * 3))
    torch.testing.assert_close(actual, expected * 3, rtol=0, atol=0)


def test_forked_workers_after_the_parent_used_threads(work):
    model, inputs, expected = work
    loader = DataLoader(
        inputs,
        batch_size=None,
        collate_fn=lambda x: (model.gradients(x), model.A @ model.A),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=300,
    )
    actual, squares = zip(*loader, strict=True)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert torch.equal(squares[-1].to_dense(), (model.A @ model.A).to_dense())


def test_a_step_frees_its_tensors_without_the_collector():
    model, saved = Model(8), []

    def remember(tensor):
        kept = tensor.detach()
        saved.append(weakref.ref(kept))
        return kept

    gc.disable()
    try:
        with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
            x = torch.rand(8, 40, requires_grad=True)
            loss, given = model(x), weakref.ref(x)
        assert any(tensor() is not None for tensor in saved)
        del x, loss
        assert all(tensor() is None for tensor in (given, *saved))
    finally:
        gc.enable()
