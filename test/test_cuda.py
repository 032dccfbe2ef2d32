"""What only a GPU has: streams, graph capture, several devices, and limits on a grid."""

import pytest
import torch
from support import assert_close, on, ops, run_python, uniform

import torch_sparse_ascend as tsa

pytestmark = pytest.mark.only("cuda")


def sparse_call(function, batch, width=1):
    crow, col = torch.tensor([0, 2, 2, 5]), torch.tensor([1, 0, 2, 2, 0])
    return function, [crow, col, uniform(batch, 5), uniform(batch, 3, width)]


def spmm(transpose):
    return lambda crow, col, values, x: ops.spmm(crow, col, values, (3, 3), x, transpose=transpose)


def banded_call(function, m, batch):
    def call(*tensors):
        return function(tensors[:5], tensors[5])

    return call, [uniform(m, batch) + 7 * (j == 2) for j in range(6)]


def triangular_call(op, batch, m, shared=False):
    a = uniform(1 if shared else batch, m, m) / m + torch.eye(m)
    return lambda a, b: op(a, b, upper=False, alpha=2), [a, uniform(batch, m, 2)]


def with_a_factor(bands, b):
    return ops._banded_solve(bands, b, ops._banded_factor(bands))


# Each gives a function and its arguments, on the CPU, for a batch size.
CALLS = {
    "solve": lambda n: banded_call(ops._banded_solve, 9, n),
    "long solve": lambda n: banded_call(ops._banded_solve, 9000, 2),
    "factor": lambda n: banded_call(with_a_factor, 9, n),
    "matvec": lambda n: banded_call(ops._banded_matvec, 9, n),
    "gradients": lambda n: banded_call(lambda u, v: ops._band_gradients(u[0], v, [1], [1]), 9, n),
    "spmv": lambda n: sparse_call(spmm(False), n),
    "spmm": lambda n: sparse_call(spmm(False), n, 9),
    "spmv^T": lambda n: sparse_call(spmm(True), n),
    "sddmm": lambda n: sparse_call(lambda crow, col, _, x: ops.sddmm(crow, col, x, x.mT), n),
    "trmm": lambda n: triangular_call(ops.trmm, n, 5),
    "shared trmm": lambda n: triangular_call(ops.trmm, n, 5, shared=True),
    "triangular_solve": lambda n: triangular_call(ops.triangular_solve, n, 5),
    "shared solve": lambda n: triangular_call(ops.triangular_solve, n, 5, shared=True),
    "triangle_product": lambda n: (
        lambda u: ops._triangle_product(u, u, upper=True, strict=False),
        [uniform(n, 5, 2)],
    ),
}
every_call = pytest.mark.parametrize("name", CALLS)


def stale_copies(arguments):
    """On the GPU, with NaN for every number."""
    return on("cuda", *(t * torch.nan if t.is_floating_point() else t for t in arguments))


@every_call
def test_runs_on_the_current_stream_with_no_sync(name):
    function, arguments = CALLS[name](40)
    inputs, fresh = stale_copies(arguments), on("cuda", *arguments)
    function(*fresh)  # loading a kernel may synchronise
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel on another stream would overtake the copies
        torch._foreach_copy_(inputs, fresh)
        torch.cuda.set_sync_debug_mode("error")
        try:
            out = function(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert_close(out, function(*arguments), ulps=100)


@every_call
def test_a_captured_graph_replays_on_new_inputs(name):
    function, arguments = CALLS[name](40)
    inputs, graph = stale_copies(arguments), torch.cuda.CUDAGraph()
    function(*inputs)  # cuBLAS cannot start up during a capture
    with torch.cuda.graph(graph):
        out = function(*inputs)
    for tensor, argument in zip(inputs, arguments, strict=True):
        tensor.copy_(argument)
    graph.replay()
    assert_close(out, function(*arguments), ulps=100)


@every_call
@pytest.mark.parametrize("batch", [65_536, 600_001])
def test_batches_beyond_the_short_axes_of_a_grid(name, batch):
    function, arguments = CALLS[name](batch)
    assert_close(function(*on("cuda", *arguments)), function(*arguments), ulps=1000)


@every_call
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_device_of_its_arguments(name):
    function, arguments = CALLS[name](40)
    out = function(*on("cuda:1", *arguments))
    assert (out.device.index, torch.cuda.current_device()) == (1, 0)
    assert_close(out, function(*arguments), ulps=100)


def test_a_batch_of_large_triangles_is_multiplied_one_by_one():
    a, b = uniform(2, 1, 700, 700), uniform(3, 700, 600)
    expected = a.tril().double() @ b.double()
    a = a.tril() + torch.full((700, 700), torch.nan).triu(1)
    assert_close(tsa.trmm(*on("cuda", a, b), upper=False), expected)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("triangles", [1, 2])
def test_more_right_hand_sides_than_torch_solves_at_once(triangles, left):
    a, b = uniform(triangles, 3, 3) / 3 + torch.eye(3), uniform(2, 3, 524_281)
    b, options = b if left else b.mT, {"upper": False, "left": left}
    x = tsa.triangular_solve(*on("cuda", a, b), **options)
    assert_close(x, torch.linalg.solve_triangular(a.double(), b.double(), **options))


@pytest.mark.parametrize(
    "crow, col", [([0, 9, 3], [0, 1, 2]), ([0, 1, 2], [0, 1, 2]), ([0, 2, 3], [0, 2**32, 2])]
)
@pytest.mark.parametrize(
    "call", ["spmv(crow, col, x[0], (2, 3), x[0])", "sddmm(crow, col, x[:2], x)"]
)
def test_a_malformed_pattern_fails_an_assertion(call, crow, col):
    """In another process, since that leaves the context unusable."""
    script = (
        "import torch, torch_sparse_ascend; torch.set_default_device('cuda');"
        f"crow, col, x = torch.tensor({crow}), torch.tensor({col}), torch.ones(3, 3);"
        f"torch.ops.sparse_ascend.{call}.cpu()"
    )
    assert "device-side assert triggered" in run_python("-c", script).stderr
