"""torch.compile, DistributedDataParallel, and whole programs."""

import copy
import re
from functools import partial

import pytest
import torch
import torch.distributed as dist
from ranks import compare, on_ranks, spread
from support import ROOT, ops, run_python
from torch.distributed.tensor import Replicate, Shard
from torch.nn.parallel import DistributedDataParallel

import torch_sparse_ascend as tsa
from torch_sparse_ascend._core.torch_private import IS_BEFORE_2_10

R, S0, S1 = Replicate(), Shard(0), Shard(1)


def every_family(A):
    def function(d, a, values, b):
        x = tsa.solve_banded([1.0, d, 0.5], b, dim=0, periodic=True)
        x = ops.gtsv_interleaved_batch(x / 9, d[:, None], x / 8, x)
        x = tsa.triangular_solve(a, ops.trmm(a, x, upper=True), upper=False, alpha=d.mean())
        return tsa.spmm(A, A.with_values(values) @ x, x, beta=2)

    return function


def operands_of_every_family(columns, of_b, of_weights=R):
    A = tsa.SparseMatrix(torch.randn(6, 6).relu())
    weights = torch.rand(6) + 4, torch.rand(6, 6) + 3 * torch.eye(6), A.values
    return A, [*((weight, of_weights) for weight in weights), (torch.randn(6, columns), of_b)]


@on_ranks("2")
def test_inductor(mesh):
    A = tsa.SparseMatrix(torch.randn(6, 6).relu())

    def function(d, b):
        return A @ ops.gtsv_interleaved_batch(d, d, d, tsa.solve_banded([d, d, d], b, dim=0))

    operands = (torch.rand(6, 1), R), (torch.randn(6, 3), S1)
    compare(mesh, function, *operands, run=torch.compile(function, fullgraph=True))


@on_ranks("3", "2x2")
def test_compiling_every_family(mesh):
    # An empty shard; or plain weights and a sharded system axis.
    A, operands = operands_of_every_family(4, *([S1] if mesh.ndim == 1 else [(S1, S0), None]))
    function = every_family(A)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    compare(mesh, function, *operands, run=compiled)


@on_ranks("2")
def test_compiling_factors_the_smoother_and_writes(mesh):
    A = tsa.SparseMatrix(torch.randn(6, 6).relu())

    def function(d, y, times=torch.mul):
        factor = tsa.factor_banded([1.0, d, 0.5])
        x = times(factor.solve(tsa.whittaker(y, 2.0)), factor.slogdet()[1][:, None])
        x = (tsa.banded_matvec([d, 1.0, d], x) + times(x, 2)).T.clone()
        ops.gpsv_interleaved_batch_(y.T / 9, y.T / 9, d.T, y.T / 9, y.T / 9, x)
        return tsa.sddmm(A, x, y)

    # The writes overwrite a result and an operand that the backward pass needs.
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    operands = (torch.rand(5, 6) + 4, S0), (torch.randn(5, 6), S0)
    compare(mesh, function, *operands, run=partial(compiled, times=torch.Tensor.mul_))


@on_ranks("2")
def test_dynamic_shapes_do_not_recompile(mesh):
    def function(d, b):
        return ops.gtsv_interleaved_batch(b / 9, d, b / 8, tsa.solve_banded([1, d, 2], b, dim=0))

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for call, (m, batch) in enumerate([(5, 8), (7, 12), (9, 6)]):
        with torch.compiler.set_stance(
            "fail_on_recompile" if call and not IS_BEFORE_2_10 else "default"
        ):
            operands = (torch.rand(m, 1) + 4, R), (torch.randn(m, batch), S1)
            compare(mesh, function, *operands, run=compiled)


@on_ranks("2")
def test_a_rank_does_not_load_anothers_graph_from_the_cache(mesh):
    def function(d, b):
        return ops.gtsv_interleaved_batch(d, d, d, b)

    d, b = torch.rand(6, 4), torch.randn(6, 4)
    for turn in 0, 1:
        if mesh.get_local_rank() == turn:
            x = torch.compile(function)(spread(d, mesh, R), spread(b, mesh, S1))
        dist.barrier(mesh.get_group())
    torch.testing.assert_close(x.full_tensor(), function(d, b))


@on_ranks("2", "3")
def test_compiled_row_sharded_products(mesh):
    compiler = "inductor" if mesh.size() == 2 else "aot_eager"
    whole = torch.randn(4, 7).relu()
    rows = tsa.RowShardedMatrix.local_rows(4, mesh)
    A = tsa.RowShardedMatrix.from_block(whole[rows.start : rows.stop], whole.shape, mesh)

    @torch.compile(fullgraph=True, backend=compiler)
    def product(values, x):
        return A.with_values(values).T @ (A @ x)

    for n in [3] if compiler == "inductor" else [3, 5, 6]:
        x, learned = torch.randn(7, n, requires_grad=True), whole.clone().requires_grad_()
        given = A.values.clone().requires_grad_(), spread(x, mesh, S0).requires_grad_()
        actual, expected = product(*given).full_tensor(), learned.T @ whole @ x
        torch.testing.assert_close(actual, expected)
        grad_values, grad_x = torch.autograd.grad(actual.sin().sum(), given)
        wanted = torch.autograd.grad(expected.sin().sum(), (learned, x))
        torch.testing.assert_close(grad_values, wanted[0][tuple(A.indices())])
        torch.testing.assert_close(grad_x.full_tensor(), wanted[1])


@on_ranks("2")
def test_row_sharded_matrices_as_arguments_of_dynamic_code(mesh):
    product = torch.compile(lambda A, x: A @ x, fullgraph=True, dynamic=True, backend="aot_eager")
    for n, transpose in (9, False), (12, False), (12, True):
        whole, x = torch.randn(n, n).relu(), torch.randn(n)
        rows = tsa.RowShardedMatrix.local_rows(n, mesh)
        A = tsa.RowShardedMatrix.from_block(whole[rows.start : rows.stop], (n, n), mesh)
        A, whole = (A.T, whole.T) if transpose else (A, whole)
        compare(mesh, whole.matmul, (x, S0), run=partial(product, A))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        A, operands = operands_of_every_family(0, None)
        self.function = every_family(A)
        self.weights = torch.nn.ParameterList(weight.clone() for weight, _ in operands[:3])

    def forward(self, b):
        return self.function(*self.weights, b)


@on_ranks("2", "3")
def test_training_under_distributed_data_parallel(mesh):
    alone, data = Model(), torch.randn(6, 6)
    together = DistributedDataParallel(copy.deepcopy(alone), process_group=mesh.get_group())
    losses = []
    for model, b in (together, data.chunk(mesh.size(), 1)[mesh.get_local_rank()]), (alone, data):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(model(b).square().mean())
            losses[-1].backward()
            optimizer.step()
    assert losses[-1] < losses[3]
    torch.testing.assert_close(list(together.parameters()), list(alone.parameters()))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtensor_first", [False, True])
def test_either_may_be_imported_first(dtensor_first, tmp_path):
    program = f"""
import sys, torch
if {dtensor_first}:
    import torch.distributed.tensor
import torch_sparse_ascend
assert ("torch.distributed.tensor" in sys.modules) == {dtensor_first}
from torch.distributed.tensor import Shard, init_device_mesh, ones
torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", world_size=1, rank=0)
b = ones(1, 2, device_mesh=init_device_mesh("cpu", (1,)), placements=[Shard(1)])
print(torch.ops.sparse_ascend.gtsv_interleaved_batch(b, 2 * b, b, b).to_local().tolist())
torch.distributed.destroy_process_group()
"""
    run = run_python("-c", program, GLOO_SOCKET_IFNAME="lo")
    assert run.stdout.endswith("[[0.5, 0.5]]\n"), run.stderr


def torchrun(script, *arguments):
    launcher = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    run = run_python(*launcher.split(), script, *arguments, timeout=240, GLOO_SOCKET_IFNAME="lo")
    assert run.returncode == 0, run.stderr
    # In some releases gloo reports its connections there.
    return re.sub(r"\[Gloo\].*", "", run.stdout)


@pytest.mark.only("cpu")
def test_example():
    output = torchrun(ROOT / "examples/sharded_heat.py", "--side=15", "--steps=15")

    conductivity, _, residual, received = map(float, re.findall(r": ([-.e\d]+)", output))
    assert conductivity == pytest.approx(0.3, abs=0.01)
    assert residual < 1e-4
    assert received == 15


@pytest.mark.only("cpu")
def test_documentation(tmp_path):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/using/distributed.md").read_text(), re.S
    )
    (tmp_path / "page.py").write_text("\n".join([*blocks, "os._exit(0)"]))  # as in the example
    torchrun(tmp_path / "page.py")
