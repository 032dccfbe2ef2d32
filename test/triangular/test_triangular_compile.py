import pytest
import torch
from support import (
    assert_close,
    assert_compiled_once,
    leaves,
    message_of,
    on,
    opcheck,
    ops,
    uniform,
)
from torch._dynamo.testing import CompileCounterWithBackend
from triangular_reference import both_ops, operand, reference, triangle

import torch_sparse_ascend as tsa


def test_schemas():
    schema = str(ops.trmm.default._schema)
    assert schema == (
        """sparse_ascend::trmm(Tensor a, Tensor b, *, bool upper, bool left=True, bool transpose=False, bool unitriangular=False, Scalar alpha=1) -> Tensor"""
    )
    assert str(ops.triangular_solve.default._schema) == schema.replace("trmm", "triangular_solve")


@pytest.mark.parametrize("op", ["trmm", "triangular_solve", "_triangle_product"])
def test_has_its_own_kernels(op, device):
    for key in ("Meta", "Autograd", torch._C._dispatch_key_for_device(device)):
        assert torch._C._dispatch_has_kernel_for_dispatch_key(f"sparse_ascend::{op}", key)


@both_ops
def test_opcheck(name, device):
    a, b, vector = leaves(
        on(device, triangle(2, 4, upper=True).nan_to_num(), uniform(4, 3).T, uniform(4))
    )
    opcheck(getattr(ops, name).default, (a, b), {"upper": True, "left": False, "alpha": 2.0})
    opcheck(getattr(ops, name).default, (a, vector), {"upper": True, "unitriangular": True})
    opcheck(ops._triangle_product.default, (a, a), {"upper": False, "strict": True})


def test_training_step_compiles_once_for_all_sizes_and_scalars(device, backend):
    def loss(a, b, alpha):
        x = tsa.triangular_solve(a, b, upper=False, alpha=alpha)
        return tsa.trmm(a, x.sin(), upper=False, transpose=True, alpha=alpha).square().sum()

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(loss, backend=counter, fullgraph=True, dynamic=True)
    for batch, m, n, alpha in [(3, 5, 4, 0.5), (2, 20, 7, -0.7), (6, 9, 11, 1.3)]:
        inputs = leaves(on(device, triangle(m, upper=False), operand(batch, m, n)))
        expected = torch.autograd.grad(loss(*inputs, alpha), inputs)
        for got, wanted in zip(
            torch.autograd.grad(compiled(*inputs, alpha), inputs), expected, strict=True
        ):
            assert_close(got, wanted)
    assert_compiled_once(counter)


@both_ops
def test_export_keeps_one_node_and_dynamic_sizes(name, device):
    class Layer(torch.nn.Module):
        def forward(self, a, b):
            return getattr(tsa, name)(a, b, upper=True)

    m, n = torch.export.Dim("m"), torch.export.Dim("n")
    example = tuple(on(device, triangle(4, upper=True), operand(4, 3)))
    program = torch.export.export(Layer(), example, dynamic_shapes=({0: m, 1: m}, {0: m, 1: n}))
    program = program.run_decompositions()

    calls = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert calls == [getattr(ops, name).default]
    a, b = triangle(9, upper=True), operand(9, 20)
    assert_close(program.module()(*on(device, a, b)), reference(name, a, b, upper=True))


@pytest.mark.parametrize("region", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("alpha", [1, 0.3])
def test_autocast(region, alpha, device, backend):
    a, b = on(device, triangle(6, upper=True), operand(6, 3, dtype=region))
    options = {"upper": True, "alpha": alpha}

    def both(a, b):
        with torch.autocast(device, region):
            return tsa.trmm(a, b, **options), tsa.triangular_solve(a, b, **options)

    for product, x in (both(a, b), torch.compile(both, backend=backend, fullgraph=True)(a, b)):
        assert (product.dtype, x.dtype) == (region, torch.float32)
        assert_close(product, tsa.trmm(a.to(region), b, **options), ulps=1)
        assert_close(x, tsa.triangular_solve(a, b.float(), **options), ulps=1)


def test_errors(device):
    a, b = on(device, uniform(3, 3), uniform(3, 2))

    def error(kind, a, b, function=ops.trmm, **options):
        return message_of(kind, function, a, b, upper=True, **options)

    assert error(ValueError, b, b) == ("""trmm: a has shape [3, 2]; it must be [*, m, m]""")
    assert error(ValueError, a, b.T, ops.triangular_solve) == (
        """triangular_solve: b has shape [2, 3]; with a on the left it must be [3] or [*, 3, n]"""
    )
    assert error(ValueError, a, b, left=False) == (
        """trmm: b has shape [3, 2]; with a on the right it must be [3] or [*, n, 3]"""
    )
    assert error(ValueError, a, b[0, 0]) == (
        """trmm: b has shape []; with a on the left it must be [3] or [*, 3, n]"""
    )
    assert error(ValueError, a.expand(2, 3, 3), b.expand(4, 3, 2)) == (
        """trmm: b has shape [4, 3, 2]; its batch axes, [4], must broadcast with the other arguments', [2]"""
    )
    assert error(TypeError, a, b.half()) == (
        """trmm: b has dtype torch.float16 but a has torch.float32; they must have one dtype, so convert one with .to(dtype)"""
    )
    assert error(TypeError, a, b, alpha=1j) == (
        """trmm: alpha is (0,1); for torch.float32 it must be real"""
    )
    assert error(ValueError, a, b, tsa.trmm, alpha=b) == (
        """trmm: alpha has shape [3, 2]; it must be a number or a 0-d tensor"""
    )
    assert "a has dtype torch.int32" in error(NotImplementedError, a.int(), b.int())
    assert "one device" in error(ValueError, a, b.to("meta" if device == "cpu" else "cpu"))
