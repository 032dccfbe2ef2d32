"""Built-in ops on the stand-in device give the CPU's answers, under each transform."""

import pytest
import torch
from torch.testing import assert_close


def scatter_into_view(x):
    y = torch.zeros_like(x)
    y.T[::2].copy_(x[:, 1::2].T)
    y[x > 1] = 2.0
    return y


FUNCTIONS = {
    "arithmetic": lambda x: (2 * x + x.sin() / 3 - 1).sum(0),
    "contiguous": lambda x: x.T.contiguous().view(-1),
    "matmul": lambda x: x @ x.T,
    "gather": lambda x: x.gather(1, x.argsort(1)),
    "indexing": lambda x: x[[2, 0], 1:],
    "padding": lambda x: torch.nn.functional.pad(torch.cat([x, x.flip(0)]), (1, 2)).roll(1, 0),
    "where": lambda x: torch.where(x.isfinite() & (x > 0), x, 0.0),
    "casts": lambda x: x.bfloat16().float(),
    "strided copy": scatter_into_view,
}


@pytest.fixture
def x():
    return torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_derivatives_match_the_cpu(name, x):
    def evaluate(x):
        function = FUNCTIONS[name]
        leaf = x.clone().requires_grad_()
        function(leaf).square().sum().backward()
        return [*torch.func.jvp(function, (x,), (x.cos(),)), leaf.grad]

    results = evaluate(x.npu())

    assert all(result.is_npu for result in results)
    assert_close([result.cpu() for result in results], evaluate(x))


def test_vmap(x):
    assert_close(torch.vmap(torch.dot)(x.npu(), x.npu()).cpu(), x.square().sum(1))


def test_out_arguments_are_resized(x):
    out = torch.empty(0, device="npu")
    assert torch.add(x.npu(), 1, out=out) is out
    assert_close(out.cpu(), x + 1)


def test_cpu_and_device_tensors_do_not_mix(x):
    with pytest.raises(RuntimeError, match="one device"):
        x.npu() + x


def test_random_ops_follow_the_device_generator():
    torch.npu.manual_seed(1)
    first, second = torch.randn(8, device="npu"), torch.randn(8, device="npu")
    own = torch.randn(8, device="npu", generator=torch.Generator("npu").manual_seed(1))

    assert not torch.equal(first, second)
    assert torch.equal(first, own)


def test_autocast(x):
    with torch.autocast("npu", torch.bfloat16):
        product = x.npu() @ x.npu().T
    assert_close(product.cpu(), x.bfloat16() @ x.bfloat16().T)


def test_opcheck(x):
    torch.library.opcheck(torch.ops.aten.mul.Tensor, (x.npu(), x.npu()))


def test_compiled_training_with_adam(x):
    def train(x):
        weight = torch.ones(4, device=x.device, requires_grad=True)
        optimizer = torch.optim.Adam([weight], lr=0.1)
        loss = torch.compile(lambda w: (x @ w).square().mean(), backend="aot_eager", fullgraph=True)
        for _ in range(3):
            optimizer.zero_grad()
            loss(weight).backward()
            optimizer.step()
        return weight.detach().cpu()

    assert_close(train(x.npu()), train(x))


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_a_graph_break_does_not_trace_the_stand_in(x):
    @torch.compile(backend="aot_eager")
    def scale(x):
        return x * x.nonzero().shape[0] * x.sum().item()

    assert_close(scale(x.npu()).cpu(), scale(x))
