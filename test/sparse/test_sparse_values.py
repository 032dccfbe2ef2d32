import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sparse_reference import MATRIX_NAMES, Pattern, pattern_of, ragged, real_matrix, with_lengths
from support import assert_close, on, ops, uniform, wide

import torch_sparse_ascend as tsa

nan, inf = math.nan, math.inf
both_ways = pytest.mark.parametrize("transpose", [False, True], ids=["plain", "transposed"])


@pytest.fixture(params=["op", "matrix", "packed", "shuffled"])
def call(request, device):
    """`call(name, pattern, values, x, y, **options)` through one of the interfaces."""

    def run(name, pattern, values, *dense, **options):
        values, *dense = on(device, values, *dense)
        if request.param == "op":
            return getattr(ops, name)(*pattern.on(device), values, pattern.size, *dense, **options)
        A = tsa.SparseMatrix.from_csr(*pattern.on(device), values, pattern.size)
        if request.param == "shuffled":
            order = torch.randperm(A.nnz).to(device)
            A = tsa.SparseMatrix.from_coo(*A.indices()[:, order], values[..., order], A.shape)
        if request.param == "packed" and values.dim() == 1:
            A = A.packed()
        return getattr(tsa, name)(A, *dense, **options)

    return run


def small(crow, col, size):
    return Pattern(torch.tensor(crow), torch.tensor(col, dtype=torch.int64), size)


def floats(*numbers):
    return torch.tensor(numbers, dtype=torch.float32)


def test_unsorted_and_repeated_columns(call):
    pattern = small([0, 3, 5], [2, 0, 2, 1, 0], (2, 3))
    values, x = floats(1, 2, 3, -4, 5), floats(1, 10, 100)
    assert call("spmv", pattern, values, x).tolist() == [402, -35]
    assert call("spmv", pattern, values, floats(1, 2), transpose=True).tolist() == [12, -8, 4]


def test_no_entries_and_empty_rows(call):
    empty, x, y = small([0, 0, 0, 0], [], (3, 2)), floats(7, 8), floats(2, -4, 6)
    assert call("spmv", empty, floats(), x, y, beta=0).tolist() == [0, 0, 0]
    assert call("spmv", empty, floats(), x, y, beta=0.5).tolist() == [1, -2, 3]
    gaps = small([0, 0, 2, 2, 2], [0, 1], (4, 2))
    assert call("spmv", gaps, floats(1, -2), x).tolist() == [0, -9, 0, 0]


def test_beta_zero_ignores_y(call):
    pattern = small([0, 2, 2, 3], [0, 1, 1], (3, 2))
    out = call(
        "spmv", pattern, floats(1, 2, -3), floats(4, 5), floats(nan, nan, inf), alpha=2, beta=0
    )
    assert out.tolist() == [28, 0, -30]


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_types_add_in_float32(half, call):
    n, ones = 3072, torch.ones(3072, dtype=half)
    row, column = pattern_of(np.ones((1, n))), pattern_of(np.ones((n, 1)))
    assert call("spmv", row, ones, ones / 2).tolist() == [1536]
    assert call("spmv", column, ones, ones / 2, transpose=True).tolist() == [1536]
    assert call("spmm", row, ones, (ones / 2)[:, None].expand(n, 9)).tolist() == [[1536] * 9]
    # 3072 * 32 is beyond float16, and 2^-8 beyond either mantissa.
    assert call("spmv", row, ones, ones * 32, alpha=1 / 64).tolist() == [1536]
    out = call("spmv", row, ones, ones, floats(2**-8), out_dtype=torch.float32)
    assert (out.dtype, out.tolist()) == (torch.float32, [3072 + 2**-8])


@both_ways
@pytest.mark.parametrize("width", [None, 1, 2, 3, 7, 8, 13, 16, 24, 100, 130, 273])
def test_matches_dense(width, transpose, call, dtype):
    pattern = ragged(45, 38, longest=12)
    values, columns = pattern.values(dtype=dtype), () if width is None else (width,)
    matrix = pattern.dense(values).T if transpose else pattern.dense(values)
    x, y = (uniform(size, *columns, dtype=dtype) for size in reversed(matrix.shape))
    alpha = 1.5 - 2j if dtype.is_complex else 1.5

    out = call(
        "spmm" if columns else "spmv",
        pattern,
        values,
        x,
        y,
        alpha=alpha,
        beta=-0.25,
        transpose=transpose,
    )

    assert out.dtype == dtype
    assert out.is_contiguous()
    assert_close(out, alpha * (matrix @ wide(x)) - 0.25 * wide(y))


def banded(n, offsets):
    return pattern_of(sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n)))


SHAPES = {
    "diagonals": lambda: banded(3001, [-70, -1, 0, 1, 70]),
    "wide band": lambda: banded(500, range(-20, 21)),
    "pruned": lambda: pattern_of(torch.rand(203, 1000).numpy() < 0.1),
    "dense": lambda: pattern_of(np.ones((50, 70))),
    "one long row": lambda: with_lengths([2, 0, 70_000, 1, 3], 1000),
    "one long column": lambda: with_lengths([1] * 50_000, 1),
    "many columns": lambda: ragged(900, 300_000, longest=9, index=torch.int64),
    "mostly empty": lambda: with_lengths([0] * 70_000 + [5] + [0] * 9000, 40),
    "skewed": lambda: with_lengths(
        (2000 // torch.arange(1, 4001)[torch.randperm(4000)]).tolist(), 4000
    ),
}


@both_ways
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_of_pattern_and_the_reach_of_nan(shape, transpose, call, device):
    pattern = SHAPES[shape]()
    for precision in [torch.float32] + [torch.float64] * (device != "npu"):
        values = pattern.values(dtype=precision)
        matrix = sparse.csr_array((wide(values), pattern.col, pattern.crow), shape=pattern.size)
        matrix = matrix.T if transpose else matrix
        x = uniform(matrix.shape[1], 3, dtype=precision)
        x[len(x) // 2, 1] = nan

        outputs = [call("spmv", pattern, values, column, transpose=transpose) for column in x.T[:2]]
        outputs.append(call("spmm", pattern, values, x, transpose=transpose))

        expected = torch.from_numpy(matrix @ wide(x).numpy())
        # A row's rounding errors are relative to the sum of its terms' magnitudes.
        magnitudes = sparse.csr_array((wide(values).abs(), pattern.col, pattern.crow), pattern.size)
        sizes = (magnitudes.T if transpose else magnitudes) @ wide(x).abs().nan_to_num().numpy()
        allowed = 8 * torch.finfo(precision).eps * torch.from_numpy(sizes)
        for out, columns in zip(outputs, [0, 1, slice(None)], strict=True):
            assert torch.equal(out.cpu().isnan(), expected[:, columns].isnan())
            assert (
                (wide(out) - expected[:, columns]).nan_to_num().abs() <= allowed[:, columns]
            ).all()


@both_ways
@pytest.mark.parametrize("name", ["spmv", "spmm"])
def test_int32_is_exact(name, transpose, call):
    pattern = ragged(60, 60, longest=9)
    values, x, y = (
        torch.randint(-(2**15), 2**15, shape, dtype=torch.int32)
        for shape in [pattern.col.shape, *[(60,) if name == "spmv" else (60, 11)] * 2]
    )
    matrix = pattern.dense(values).long()
    beta = -(2**24 + 1)  # float32 cannot hold it
    expected = 3 * ((matrix.T if transpose else matrix) @ x.long()) + beta * y.long()
    out = call(name, pattern, values, x, y, alpha=3.0, beta=beta, transpose=transpose)
    assert out.dtype == torch.int32
    assert torch.equal(out.cpu(), expected.int())


batch_shapes = st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)])
sizes = st.integers(0, 20)


def scrambled(tensor):
    """The same values with reversed axis order and gaps in memory."""
    storage = tensor.new_empty(*reversed(tensor.shape), 2)
    return storage[..., 1].permute(*reversed(range(tensor.dim()))).copy_(tensor)


@given(data=st.data())
def test_any_size_batch_and_layout(data, call):
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    rows, columns, transpose = data.draw(sizes), data.draw(sizes), data.draw(st.booleans())
    index = data.draw(st.sampled_from([torch.int32, torch.int64]))
    pattern = ragged(rows, columns, 6 if columns else 0, index)
    width = data.draw(st.sampled_from([(), (0,), (1,), (5,)]))
    values = pattern.values(*data.draw(batch_shapes))
    matrix = pattern.dense(values).mT if transpose else pattern.dense(values)
    x, y = (uniform(*data.draw(batch_shapes), matrix.shape[axis], *width) for axis in (-1, -2))
    values, x, y = (scrambled(t) if data.draw(st.booleans()) else t for t in (values, x, y))
    beta = data.draw(st.sampled_from([0, 1, 2]))

    out = call("spmm" if width else "spmv", pattern, values, x, y, beta=beta, transpose=transpose)

    product = matrix @ wide(x) if width else (matrix @ wide(x)[..., None])[..., 0]
    assert_close(out, product + beta * wide(y))


@pytest.mark.parametrize("depth", [0, 1, 2, 7, 16, 45, 300])
@pytest.mark.parametrize("batches", [((), ()), ((2, 1), (3,))])
def test_sddmm(batches, depth, device, dtype):
    pattern = ragged(33, 21, longest=25, index=torch.int64 if depth % 2 else torch.int32)
    a, b = (
        uniform(*batches[0], 33, depth, dtype=dtype),
        uniform(*batches[1], depth, 21, dtype=dtype),
    )
    out = ops.sddmm(*pattern.on(device), *on(device, a, b))
    assert out.dtype == dtype
    assert_close(out, (wide(a) @ wide(b))[..., pattern.row, pattern.col])


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("shape", SHAPES)
def test_sddmm_on_shapes_of_pattern(shape, depth, device):
    pattern = SHAPES[shape]()
    a, b = uniform(pattern.size[0], depth), uniform(depth, pattern.size[1])
    out = ops.sddmm(*pattern.on(device), *on(device, a, b))
    assert_close(out, (wide(a)[pattern.row] * wide(b).T[pattern.col]).sum(-1))


@both_ways
def test_repeats_give_the_same_bits(transpose, device):
    pattern = ragged(5000, 5000, longest=20)
    arguments = (
        *pattern.on(device),
        pattern.values().to(device),
        pattern.size,
        uniform(5000).to(device),
    )
    first, *others = (ops.spmv(*arguments, transpose=transpose) for _ in range(4))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_thread_count(threads, call):
    pattern, before = ragged(3000, 500, longest=40), torch.get_num_threads()
    values, x, g = pattern.values(2), uniform(500), uniform(3000, 2)
    torch.set_num_threads(threads)
    try:
        assert_close(call("spmv", pattern, values[0], x), pattern.dense(values[0]) @ wide(x))
        assert_close(
            call("spmm", pattern, values, g, transpose=True), pattern.dense(values).mT @ wide(g)
        )
    finally:
        torch.set_num_threads(before)


@pytest.mark.only("cpu")
def test_conj_and_neg_views():
    pattern = ragged(9, 7)
    values, x = pattern.values(dtype=torch.complex128), uniform(7, dtype=torch.complex128)
    matrix = pattern.dense(values)
    assert_close(ops.spmv(*pattern[:2], values.conj(), (9, 7), x.conj()), (matrix @ x).conj())
    assert_close(ops.spmv(*pattern[:2], values.conj().imag, (9, 7), x.real), -matrix.imag @ x.real)


@pytest.mark.parametrize("name", MATRIX_NAMES)
def test_real_matrix_matches_scipy(name, device):
    matrix = real_matrix(name)
    if device == "npu":
        matrix = matrix.real
    precision = torch.complex64 if np.iscomplexobj(matrix) else torch.float32
    A = tsa.SparseMatrix(matrix).to(device, precision)
    matrix.data = wide(A.values).numpy()
    row, col = A.indices().cpu()

    def check(actual, left, right):
        """Entry by entry, since the rows differ in scale by many orders."""
        bound = 1e-5 * (abs(left) @ abs(right.numpy())) + 1e-37
        assert (abs(wide(actual).numpy() - left @ right.numpy()) <= bound).all()

    for columns in [(), (9,)]:
        x, g = (uniform(size, *columns, dtype=precision) for size in reversed(A.shape))
        values, leaf = A.values.clone().requires_grad_(), x.to(device, copy=True).requires_grad_()
        out = A.with_values(values) @ leaf
        out.backward(g.to(device))

        check(out.detach(), matrix, wide(x))
        check(A.packed() @ x.to(device), matrix, wide(x))
        check(A.packed().T @ g.to(device), matrix.T, wide(g))
        check(leaf.grad, matrix.conj().T, wide(g))
        assert_close(values.grad, (wide(g)[row] * wide(x)[col].conj()).reshape(A.nnz, -1).sum(1))


VENDOR_SHAPES = [
    *((512, 1024), (10, 1024), (1, 1024), (256, 512)),
    *((256, 2048), (512, 8192), (1024, 1024), (2048, 512)),
]
VENDOR_SCALARS = [(1, 0), (2, 0), (1, 1), (0.5, 0.5), (-1, 0), (1.5, 0.2), (0, 1), (0, 2), (3, -2)]
# Input dtype, output dtype, and the vendor's rtol, atol and cap for that output.
VENDOR_TYPES = [
    (torch.float32, torch.float32, 2**-10, 2**-16, 0.01),
    (torch.int32, torch.int32, 0, 0, 0),
    (torch.float16, torch.float32, 2**-10, 2**-16, 0.01),
    (torch.bfloat16, torch.float32, 2**-10, 2**-16, 0.01),
    (torch.float16, torch.float16, 2**-9, 2**-9, 0.1),
    (torch.bfloat16, torch.bfloat16, 2**-6, 2**-6, 1),
]


@pytest.mark.parametrize("zeros", [0, 0.1, 0.9, 0.95, 0.999])
@pytest.mark.parametrize("shape", VENDOR_SHAPES, ids=str)
def test_vendor_table(shape, zeros, device):
    """Each shape and density takes every type, and the scalars and transposition in rotation."""
    pattern = pattern_of(torch.rand(shape).numpy() >= zeros)
    start = VENDOR_SHAPES.index(shape) + int(zeros * 1000)
    for turn, (source, target, rtol, atol, cap) in enumerate(VENDOR_TYPES):
        alpha, beta = VENDOR_SCALARS[(start + turn) % len(VENDOR_SCALARS)]
        if source == torch.int32:
            alpha, beta = int(alpha), int(beta)
        transpose = (start + turn) % 2 == 1
        values = (pattern.values() * 5).to(source)
        matrix = sparse.csr_array((wide(values), pattern.col, pattern.crow), shape=shape)
        matrix = matrix.T if transpose else matrix
        x, y = (uniform(matrix.shape[1]) * 5).to(source), (uniform(matrix.shape[0]) * 5).to(target)

        out = ops.spmv(
            *pattern.on(device),
            values.to(device),
            shape,
            x.to(device),
            y.to(device),
            alpha=alpha,
            beta=beta,
            transpose=transpose,
            out_dtype=target,
        )

        expected = alpha * torch.from_numpy(matrix @ wide(x).numpy()) + beta * wide(y)
        error = (wide(out) - expected).abs()
        assert (error <= atol + rtol * expected.abs()).double().mean() >= 0.99
        ulp = torch.finfo(target).eps * expected.abs() if target.is_floating_point else 0 * error
        assert (error <= ulp.clamp_min(cap)).all()


def test_autocast_does_not_round_y_before_scaling_it(device):
    A, x, y = (
        tsa.SparseMatrix(torch.eye(3, device=device)),
        *on(device, torch.ones(3), torch.full((3,), 1e5)),
    )
    with torch.autocast(device, torch.float16):
        assert tsa.spmv(A, x, y, beta=1e-3).tolist() == [101] * 3
