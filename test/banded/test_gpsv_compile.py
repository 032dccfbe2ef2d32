import pytest
import torch
from banded_reference import dense_solve, dominant, gpsv
from support import assert_close, on, opcheck, ops, uniform
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx


def trainable(device, *shape):
    return [tensor.requires_grad_() for tensor in on(device, *dominant(*shape))]


def loss(*system):
    return gpsv(*system[:5], system[5] * 2).square().sum()


def test_schemas():
    assert str(gpsv.default._schema) == (
        """sparse_ascend::gpsv_interleaved_batch(Tensor ds, Tensor dl, Tensor d, Tensor du, Tensor dw, Tensor b, int algo=0, *, bool transpose=False) -> Tensor"""
    )
    assert str(ops.gpsv_interleaved_batch_.default._schema) == (
        """sparse_ascend::gpsv_interleaved_batch_(Tensor ds, Tensor dl, Tensor d, Tensor du, Tensor dw, Tensor(a!) x, int algo=0) -> ()"""
    )


@pytest.mark.parametrize("op", ["gpsv_interleaved_batch", "_band_gradients"])
def test_has_its_own_kernels(op, device):
    for key in ("Meta", "Autograd", torch._C._dispatch_key_for_device(device)):
        assert torch._C._dispatch_has_kernel_for_dispatch_key(f"sparse_ascend::{op}", key)


@pytest.mark.parametrize("transpose", [False, True])
def test_opcheck(transpose, device):
    system = dominant(5, 3, 4)
    system[0] = system[0][:, :1]
    system[5] = uniform(4, 3, 5).permute(2, 1, 0)
    system = [tensor.requires_grad_() for tensor in on(device, *system)]
    opcheck(gpsv.default, system, {"transpose": transpose})
    opcheck(ops._band_gradients.default, (system[0], system[5], [-2, 0, 1], [2]))


def test_training_step_compiles_once_for_all_sizes(device, backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(loss, backend=counter, fullgraph=True, dynamic=True)
    for shape in [(9, 5), (30, 17), (2, 64), (7, 7)]:
        system = trainable(device, *shape)
        expected = torch.autograd.grad(loss(*system), system)
        actual = torch.autograd.grad(compiled(*system), system)
        assert_close(torch.stack(actual), torch.stack(expected))
    assert counter.frame_count == 1


def test_compiles_with_permuted_and_broadcast_operands(device, backend):
    def sweep(u, d):
        off = torch.ones_like(d)
        return gpsv(off, off, d, off, off, (u + 1).T, transpose=True).T * 2

    u, d = on(device, uniform(6, 9), uniform(9, 1) + 7)
    assert_close(torch.compile(sweep, backend=backend, fullgraph=True)(u, d), sweep(u, d))


def test_in_place_op_compiles(device, backend):
    system = dominant(6, 3)
    *bands, x = on(device, *system)
    torch.compile(lambda: ops.gpsv_interleaved_batch_(*bands, x), backend=backend, fullgraph=True)()
    assert_close(x, dense_solve(*system))


def test_func_transforms_compile(device, backend):
    system = on(device, *dominant(6, 3, 2))
    per_sample = torch.vmap(torch.func.grad(loss, argnums=2), in_dims=2)
    compiled = torch.compile(per_sample, backend=backend, fullgraph=True)
    assert_close(compiled(*system), per_sample(*system))


@pytest.mark.only("cpu")
def test_compiled_autograd():
    system = trainable("cpu", 6, 3)
    expected = torch.autograd.grad(loss(*system), system)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        loss(*system).backward()
    assert_close(torch.stack([tensor.grad for tensor in system]), torch.stack(expected))


def test_export_keeps_one_node_and_dynamic_sizes(device):
    class Solve(torch.nn.Module):
        def forward(self, system):
            return gpsv(*system, transpose=True)

    sizes = {0: torch.export.Dim("m"), 1: torch.export.Dim("batch")}
    program = torch.export.export(
        Solve(), (on(device, *dominant(6, 3)),), dynamic_shapes=([sizes] * 6,)
    ).run_decompositions()

    calls = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert calls == [gpsv.default]
    system = dominant(11, 20)
    assert_close(program.module()(on(device, *system)), dense_solve(*system, transpose=True))


@pytest.mark.only("cpu")
def test_backward_graph():
    def step(ds, dl, d, du, dw, b, g):
        return torch.autograd.grad(gpsv(ds, dl, d, du, dw, b), (d, dw, b), g)

    system = dominant(4, 2)
    for index in (2, 4, 5):
        system[index].requires_grad_()
    graph = make_fx(step)(*system, uniform(4, 2)).graph
    calls = [
        str(node.target) for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)
    ]
    assert "\n".join(call for call in calls if "detach" not in call and "alias" not in call) == (
        """\
sparse_ascend.gpsv_interleaved_batch.default
sparse_ascend.gpsv_interleaved_batch.default
sparse_ascend._band_gradients.default
aten.unbind.int"""
    )


@pytest.mark.parametrize("region", [torch.float16, torch.bfloat16])
def test_autocast_promotes_half_types(region, device, backend):
    *bands, b = on(device, *dominant(6, 3))
    b = b.to(region).requires_grad_()

    def solve(b):
        with torch.autocast(device, region):
            return gpsv(*bands, b, transpose=True)

    for x in (solve(b), torch.compile(solve, backend=backend, fullgraph=True)(b)):
        assert torch.equal(x, gpsv(*bands, b.float(), transpose=True))
        assert torch.autograd.grad(x.sum(), b)[0].dtype == region


@pytest.mark.only("cpu")
@pytest.mark.parametrize("untouched", [torch.float64, torch.complex64])
def test_autocast_leaves_wide_types(untouched):
    with torch.autocast("cpu", torch.bfloat16):
        assert gpsv(*dominant(3, 2, dtype=untouched)).dtype == untouched


def test_inference_mode(device):
    system = dominant(5, 2)
    with torch.inference_mode():
        assert_close(gpsv(*on(device, *system)), dense_solve(*system))
