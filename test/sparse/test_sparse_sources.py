"""A matrix never computes with what its source no longer holds, and takes sources as they come."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import sparse
from support import assert_close, leaves, message_of, ops, saved, uniform, wide
from torch.utils.checkpoint import checkpoint

import torch_sparse_ascend as tsa
from torch_sparse_ascend._core.torch_private import IS_BEFORE_2_10

S = tsa.SparseMatrix
OLD, NEW = torch.tensor([[1.0, 2], [0, 3]]), torch.tensor([[5.0, 0], [6, 7]])
X = torch.tensor([1.0, 10])
CHANGED = "the sparse tensor that this matrix was built from has changed"
on_cpu = pytest.mark.only("cpu")


def in_layout(dense, layout):
    blocks = (1, 1) if layout in ("bsr", "bsc") else None
    return dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks)


def replace_data(W, layout):
    W.data = W.data * 2


def move_an_entry(W, layout):
    W._indices().data[0, 1] = 1
    W._indices().data[1, 1] = 0


CHANGES = {
    "copy_": (lambda W, layout: W.copy_(in_layout(NEW, layout)), "coo csr csc bsr"),
    "data.copy_": (lambda W, layout: W.data.copy_(in_layout(NEW, layout)), "csr csc bsr"),
    "detach.copy_": (lambda W, layout: W.detach().copy_(in_layout(NEW, layout)), "csr"),
    "data =": (replace_data, "coo"),
    "mul_": (lambda W, layout: W.mul_(2), "coo csr"),
    "values.mul_": (lambda W, layout: W.values().mul_(2), "coo csr csc bsr bsc"),
    "t_": (lambda W, layout: W.t_(), "coo"),
    "add_": (lambda W, layout: W.add_(in_layout(NEW, layout)), "coo csr"),
    "zero_": (lambda W, layout: W.zero_(), "coo csr"),
    "indices": (move_an_entry, "coo"),
}
every_change = pytest.mark.parametrize(
    "change, layout",
    [(name, kind) for name, (_, kinds) in CHANGES.items() for kind in kinds.split()],
)

# Each gives the same for a matrix and for its dense form.
USES = {
    "A @ x": lambda A: A @ X,
    "x @ A": lambda A: X @ A,
    "A.T @ x": lambda A: A.T @ X,
    "to_dense": lambda A: A.to_dense(),
    "2 A": lambda A: (2 * A) @ X,
    "values": lambda A: A.with_values(A.values) @ X if isinstance(A, S) else A @ X,
    "spmv": lambda A: tsa.spmv(A, X) if isinstance(A, S) else A @ X,
}


def assert_new_or_raises(call, expected):
    try:
        out = call()
    except RuntimeError as error:
        assert CHANGED in str(error)
    else:
        assert torch.equal(out, expected)


@on_cpu
@every_change
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_change_gives_the_new_result_or_raises(change, layout, mode):
    with mode():
        W = in_layout(OLD, layout)
        A = S(W)
        assert torch.equal(A @ X, OLD @ X)
        CHANGES[change][0](W, layout)
        assert not torch.equal(W.to_dense(), OLD)
        others = [lambda A: copy.copy(A) @ X, lambda A: copy.deepcopy(A) @ X, lambda A: (A + A) @ X]
        for use in [*USES.values(), *others]:
            assert_new_or_raises(lambda use=use: use(A), use(W.to_dense()))


@on_cpu
@pytest.mark.parametrize("use", [name for name in USES if name != "2 A"])
def test_compiled_code_sees_a_change(use, backend):
    compiled = torch.compile(USES[use], backend=backend, fullgraph=True)
    W = torch.nn.Parameter(OLD.to_sparse())
    A = S(W)
    compiled(A).sum().backward()
    assert torch.equal(compiled(A), USES[use](OLD))
    torch.optim.SGD([W], lr=1).step()
    with pytest.raises(RuntimeError, match=CHANGED):
        compiled(A)

    W = OLD.to_sparse_csr()
    A = S(W)
    W.values().mul_(2)
    assert torch.equal(compiled(A), USES[use](2 * OLD))
    W.copy_(NEW.to_sparse_csr())
    with pytest.raises(RuntimeError, match=CHANGED):
        compiled(A)


@on_cpu
def test_a_transpose_made_by_compiled_code_is_watched_too(backend):
    W = OLD.to_sparse_csr()
    transposed, _ = torch.compile(lambda A, x: (A.T, x + 1), backend=backend)(S(W), X)
    assert torch.equal(transposed @ X, OLD.T @ X)
    W.copy_(NEW.to_sparse_csr())
    with pytest.raises(RuntimeError, match=CHANGED):
        transposed @ X


@on_cpu
@pytest.mark.parametrize("holder", ["tensor", "detached", "array", "numpy"])
def test_whoever_can_still_write_is_watched(holder):
    col = torch.from_numpy(np.array([0, 1, 1])) if holder == "numpy" else torch.tensor([0, 1, 1])
    W = torch.sparse_csr_tensor(torch.tensor([0, 2, 3]), col, OLD[OLD != 0], (2, 2))
    A = S(W)
    kept = {"tensor": W, "detached": W.detach(), "array": col}.get(holder)
    kept = col.numpy() if holder == "numpy" else kept
    del W, col
    assert torch.equal(A @ X, OLD @ X)
    (kept if holder in ("array", "numpy") else kept.col_indices())[2] = 0
    with pytest.raises(RuntimeError, match=CHANGED):
        A @ X


@on_cpu
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_source_that_nothing_else_holds_is_compared_only_once(layout):
    A = S(in_layout(OLD, layout).clone())
    assert torch.equal(A @ X, OLD @ X)
    assert A._watch.source is None

    W = in_layout(OLD, layout).clone()
    A = S(W)
    W.copy_(in_layout(NEW, layout))
    del W
    assert_new_or_raises(lambda: A @ X, NEW @ X)


@on_cpu
def test_a_source_that_starts_to_learn_is_not_left_without_gradients():
    W = OLD.to_sparse_csr()
    A = S(W)
    W.requires_grad_()
    with pytest.raises(RuntimeError, match="has come to require gradients"):
        A @ X


@on_cpu
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "layout, duplicate",
    [
        ("coo", copy.deepcopy),
        ("coo", lambda things: pickle.loads(pickle.dumps(things))),
        ("csr", lambda things: torch.load(saved(things))),
        ("csr", lambda things: torch.load(saved(things, _use_new_zipfile_serialization=False))),
    ],
)
def test_copied_together_a_matrix_follows_the_copy_of_its_source(layout, duplicate, step):
    W = in_layout(OLD, layout).requires_grad_()
    A = S(W).T
    twin, twins_source = duplicate([A, W][::step])[::step]
    (gradient,) = torch.autograd.grad((twin @ X).sum(), twins_source)
    assert torch.equal(gradient.to_dense(), X[:, None] * (OLD != 0))
    twins_source.detach().values().mul_(2)
    assert torch.equal(twin @ X, 2 * OLD.T @ X)
    assert torch.equal(A @ X, OLD.T @ X)
    with torch.no_grad():
        twins_source.copy_(in_layout(NEW, layout))
    assert_new_or_raises(lambda: twin @ X, NEW.T @ X)


@on_cpu
def test_any_source_can_be_saved():
    unsorted = torch.sparse_csr_tensor([0, 2, 3], [1, 0, 1], [2.0, 1, 3], (2, 2))
    for W in unsorted, *(in_layout(OLD, layout) for layout in ("coo", "csr", "csc", "bsr")):
        assert torch.equal(torch.load(saved(S(W))) @ X, OLD @ X)
        alone = S(W.clone())
        assert torch.load(saved(alone), map_location="meta").shape == (2, 2)
        # The file holds a source that is still in use. torch cannot check that on the meta device,
        # and does so always in early releases, and from 2.14 on for weights_only=True.
        options = {"map_location": "meta", "weights_only": torch.__version__ < "2.14"}
        assert IS_BEFORE_2_10 or torch.load(saved(S(W)), **options).shape == (2, 2)


@on_cpu
@pytest.mark.parametrize("layout", ["bsr", "bsc"])
def test_saved_with_its_block_source_a_matrix_notices_changes_to_it(layout):
    W = in_layout(OLD, layout)
    twin, twins_source = torch.load(saved([S(W), W]))
    assert torch.equal(twin @ X, OLD @ X)
    twins_source.values().mul_(2)
    assert_new_or_raises(lambda: twin @ X, 2 * OLD @ X)


class Holder(torch.nn.Module):
    def __init__(self, A):
        super().__init__()
        self.A = A

    def forward(self, x):
        return self.A @ x


@on_cpu
def test_exporting_a_module_leaves_its_matrix_alone_and_the_graph_watched():
    W = OLD.to_sparse_csr()
    for A in S(OLD), S(OLD).packed(), S(W):
        model = Holder(A)
        exported = torch.export.export(model, (X,), strict=False).module()
        assert model.A is A
        assert torch.equal(exported(X), OLD @ X)
    mapped = torch.utils._pytree.tree_map(lambda leaf: leaf, A)
    del model, A
    gc.collect()
    W.copy_(NEW.to_sparse_csr())
    assert_new_or_raises(lambda: exported(X), NEW @ X)
    assert torch.equal(mapped @ X, OLD @ X)


@on_cpu
def test_products_in_a_compiled_checkpoint():
    W = OLD.to_sparse_csr()

    @torch.compile(backend="aot_eager", fullgraph=True)
    def twice(A, x):
        return checkpoint(lambda x: (A @ x).sin() @ A, x, use_reentrant=False)

    for A in S(OLD), S(W):
        (x,) = leaves([X])
        outputs = twice(A, x), (OLD @ x).sin() @ OLD
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(out.sum(), x)[0] for out in outputs))
    W.copy_(NEW.to_sparse_csr())
    with pytest.raises(RuntimeError, match=CHANGED):
        twice(A, x)


@pytest.mark.parametrize("kind", [torch.bool, torch.uint8, torch.int32, torch.int64], ids=str)
def test_whole_numbers_take_the_dtype_of_the_floating_operand(kind, dtype, device, backend):
    row, col = torch.tensor([[1, 0, 1, 1], [1, 0, 0, 1]], device=device)
    values = torch.tensor([200, 2, 3, 200]).to(kind)
    A = S.from_coo(row, col, values.to(device), (2, 2))
    B, x = A.to(dtype), uniform(2, 3, dtype=dtype).to(device)
    solve, add, multiply = tsa.SolvePlan(A, upper=False), tsa.SumPlan(A, A), tsa.ProductPlan(A, A)
    for use in [
        lambda A: A @ x,
        lambda A: x.T @ A,
        lambda A: A.packed() @ x[:, 0],
        lambda A: tsa.spmv(A, x[:, 0], x[:, 1], alpha=0.5, beta=0.25),
        lambda A: tsa.spmm(A.packed(), x, transpose=True),
        lambda A: A.solve_triangular(x[:, 0], upper=False),
        lambda A: solve(A.values, x),
        lambda A: (A + B).values,
        lambda A: (B + B - A).values,
        lambda A: (B / 8 @ A).values,
        lambda A: add(B.values, A.values).values,
        lambda A: multiply(A.values, B.values / 8).values,
    ]:
        assert use(A).dtype == dtype
        assert_close(use(A), use(B))
    if dtype == torch.float32:
        assert_close((A / 2).to_dense(), B.to_dense() / 2)
        (x,) = leaves([x])
        torch.compile(lambda x: (A @ x).sum(), backend=backend, fullgraph=True)(x).backward()
        assert_close(x.grad, B.to_dense().sum(0)[:, None].expand(2, 3))


@on_cpu
def test_a_torch_csr_tensor_of_whole_numbers():
    assert torch.equal(tsa.spmv(OLD.long().to_sparse_csr(), X), OLD @ X)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        read_only,
        lambda a: a.astype(">f4"),
        lambda a: a.astype(np.int64),
        lambda a: a.astype(np.uint16),
        lambda a: a[::-1].copy()[::-1],
        lambda a: sparse.csr_matrix(a).todense(),
        sparse.coo_array,
        lambda a: sparse.bsr_array(a, blocksize=(1, 2)),
        lambda a: sparse.csr_array(
            tuple(map(read_only, (a[a != 0], np.int32([0, 1, 1]), np.int32([0, 2, 3]))))
        ),
    ],
)
def test_numpy_and_scipy_sources_go_to_the_default_device(form, device):
    source = form(OLD.numpy().copy())
    assert torch.equal(S(source) @ X, OLD @ X)
    with torch.device(device):
        A = S(source)
    assert torch.equal((A @ X.to(device)).cpu(), OLD @ X)
    with torch.device("meta"):
        assert S(source).device.type == "meta"


def test_the_analysis_ignores_the_default_device(device):
    dense, x = OLD.to(device), X.to(device)
    with torch.device("meta"):
        A = S(dense)
        results = [(A @ A.T + A).to_dense(), A.solve_triangular(x, upper=True)]
        results.append(copy.deepcopy(tsa.SumPlan(A, A))(A.values, A.values) @ x)
        if device == "cpu":
            results.append(S(A.to_torch(torch.sparse_bsr)) @ x)
    expected = [OLD @ OLD.T + OLD, OLD.inverse() @ X, 2 * OLD @ X, OLD @ X]
    for got, wanted in zip(results, expected, strict=False):
        assert_close(got, wanted)


@pytest.mark.parametrize("compiled", [False, True])
def test_torch_matmul_and_linear(compiled, device, backend):
    def products(A, x, bias):
        return [
            *(torch.matmul(A, x), torch.matmul(x, A), torch.matmul(input=A, other=x[0])),
            *(F.linear(x, A), F.linear(x[None], A, bias), F.linear(x[0], weight=A, bias=bias)),
            *(
                F.linear(A, x, bias),
                F.linear(A, x, bias[0]),
                F.linear(x, A, bias[:, None]),
                A @ x,
                x @ A,
            ),
        ]

    inputs = [uniform(3, 3), uniform(3, 3), uniform(3)]
    given, exact = leaves([t.to(device) for t in inputs]), leaves(map(wide, inputs))
    A = S(given[0].detach()).with_values(given[0].flatten())
    run = torch.compile(products, backend=backend, fullgraph=True) if compiled else products
    results = run(A, *given[1:]), products(*exact)
    for got, wanted in zip(*results, strict=True):
        assert_close(got, wanted)
    totals = [sum(out.sin().sum() for out in outputs) for outputs in results]
    for got, wanted in zip(*map(torch.autograd.grad, totals, (given, exact)), strict=True):
        assert_close(got, wanted)


@on_cpu
def test_compiled_code_never_swaps_the_operands_under_a_default_device():
    product = torch.compile(lambda A, x: A @ x, backend="aot_eager")
    with torch.device("cpu"):
        assert torch.equal(product(S(OLD), NEW), OLD @ NEW)


@on_cpu
@pytest.mark.parametrize(
    "call, words",
    [
        (lambda A: A @ X.numpy(), "x is a ndarray; it must be a tensor: call torch.as_tensor(x)"),
        (lambda A: X.numpy() @ A, "x is a ndarray; it must be a tensor: call torch.as_tensor(x)"),
        (lambda A: A @ sparse.csr_array(OLD.numpy()), "call torch.from_numpy(x.toarray())"),
        (lambda A: A @ OLD.to_sparse(), "x has layout torch.sparse_coo; it must be dense: call x."),
        (lambda A: OLD.to_sparse() @ A, "use the methods of SparseMatrix(x)"),
        (lambda A: A + OLD, "the other operand is a Tensor; pass SparseMatrix(other)"),
        (lambda A: OLD - A, "the other operand is a Tensor; pass SparseMatrix(other)"),
        (lambda A: A @ X.double(), "convert one with .to(dtype)"),
        (lambda A: torch.mm(A, OLD), "mm: an argument is a SparseMatrix"),
        (lambda A: OLD.matmul(A), "use @, or convert it with to_dense()"),
        (lambda A: tsa.triangular_solve(OLD.to_sparse_csr(), X, upper=True), "a has layout"),
        (lambda A: ops.trmm(OLD, OLD.to_sparse(), upper=True), "trmm: b has layout"),
        (lambda A: tsa.solve_banded([X.to_sparse()], X), "bands[0] has layout"),
        (lambda A: tsa.solve_banded([X.numpy()], X), "call torch.as_tensor(bands[0])"),
        (lambda A: A.solve_triangular(X.to_sparse(), upper=True), "b has layout"),
        (lambda A: S.from_coo(*A.indices(), A.values, 3), "size is 3; it must be [rows, columns]"),
        (lambda A: S.from_coo([0], [0], X, (1, 1)), "torch.as_tensor(row, dtype=torch.int64)"),
        (lambda A: S([[1.0]]), "such as numpy.asarray(source)"),
        (lambda A: S(np.array([[None]])), "source has dtype object"),
        (lambda A: S(np.ma.masked_equal(OLD.numpy(), 2)), "pass source.filled(0)"),
    ],
)
def test_a_refusal_names_the_argument_and_the_call(call, words):
    assert words in message_of(TypeError, call, S(OLD))


@pytest.mark.parametrize("number", [1e39, -(10**400)])
def test_a_number_beyond_the_dtype_is_named(number, device):
    message = message_of(ValueError, tsa.solve_banded, [0, number, 0], X.to(device))
    assert (
        message == f"solve_banded: bands[1] is {number}; it must be in the range of torch.float32"
    )
