"""What the host model counts while the Ascend kernels run. Counts are not timings."""

import os

import pytest
import stand_in
import torch
from support import assert_close, leaves, message_of, on, ops, uniform, wide
from triangular_reference import both_ops, operand, reference, triangle, used

pytestmark = pytest.mark.only("npu")

CUBE_CORES = {"a2": 24, "950": 32}
SMALL, MASK, CUBE = "small_triangles", "mask_diagonal_tiles", "cube_product"


def recorded(name, *inputs, **options):
    with stand_in.record() as launches:
        out = getattr(ops, name)(*inputs, **options)
    return out, launches


def kernels(launches):
    return [launch.kernel for launch in launches]


def multiply_adds(launches):
    return sum(launch.total.cube_multiply_adds for launch in launches)


def busiest_over_mean(launch):
    """Cores that were not launched count as idle."""
    busiest = max(core.cube_multiply_adds for core in launch.cores)
    return busiest * CUBE_CORES[os.environ["STAND_IN_CHIP"]] / launch.total.cube_multiply_adds


@pytest.mark.parametrize(
    "name, m, forward",
    [
        ("trmm", 64, [SMALL]),
        ("triangular_solve", 64, [SMALL]),
        ("trmm", 65, [MASK, CUBE]),
        ("triangular_solve", 65, [SMALL, CUBE, SMALL]),
    ],
)
def test_training_runs_our_kernels_through_the_task_queue(name, m, forward):
    a, b = leaves(on("npu", triangle(3, m, upper=False), operand(3, m, 5)))
    with stand_in.record() as launches:
        getattr(ops, name)(a, b, upper=False).sum().backward()
    backward = [CUBE, MASK, *forward] if name == "trmm" else [*forward, CUBE, MASK]
    assert kernels(launches) == forward + backward
    assert all(launch.queued for launch in launches)


@pytest.mark.parametrize("n, upper, left", [(2048, False, True), (512, True, False)])
def test_trmm_skips_the_empty_triangle_and_shares_the_rest_evenly(n, upper, left):
    m = 2048
    a, b = triangle(m, upper=upper), operand(m, n, left=left)
    inputs = on("npu", a, b)

    out, (mask, product) = recorded("trmm", *inputs, upper=upper, left=left)

    assert multiply_adds([product]) <= 0.56 * m * m * n
    assert busiest_over_mean(product) <= 1.15
    assert mask.total.gm_bytes_read == mask.bytes_read(inputs[0]) == a.nbytes / 16
    assert product.bytes_written(out) == out.nbytes
    sample = (slice(None), slice(None, None, 61))[:: 1 if left else -1]
    assert_close(out.cpu()[sample], reference("trmm", a, b[sample], upper=upper, left=left))


@pytest.mark.parametrize("upper", [False, True])
def test_the_triangle_product_skips_the_other_half(upper):
    m, depth = 2048, 64
    u, v = uniform(m, depth), uniform(m, depth)
    out, launches = recorded("_triangle_product", *on("npu", u, v), upper=upper, strict=False)
    assert multiply_adds(launches) <= 0.56 * m * m * depth
    assert busiest_over_mean(launches[0]) <= 1.2
    assert_close(out, (wide(u) @ wide(v).T).where(used(m, upper), 0))


def test_a_large_solve_updates_the_whole_batch_on_the_cube():
    batch, m, n = 3, 1024, 64
    a, b = triangle(batch, m, upper=True), operand(batch, m, n)
    inputs = on("npu", a, b)

    x, launches = recorded("triangular_solve", *inputs, upper=True)

    assert kernels(launches) == [SMALL, *15 * [CUBE, SMALL]]
    assert multiply_adds(launches) == batch * n * m * (m - 64) / 2
    assert all(launch.footprint_outside(*inputs, x) == 0 for launch in launches)
    assert_close(x, reference("triangular_solve", a, b, upper=True))


@both_ops
@pytest.mark.parametrize("m, n", [(16, 16), (32, 1), (64, 8), (64, 128)])
@pytest.mark.parametrize("left", [False, True])
def test_small_batches_take_one_launch(name, m, n, left):
    a, b = triangle(5, 1, 7, m, upper=False), operand(3, 1, m, n, left=left)
    inputs = on("npu", a, b)

    out, (launch,) = recorded(name, *inputs, upper=False, left=left)

    assert launch.footprint_outside(*inputs, out) == 0
    assert (launch.bytes_written(out), launch.total.scalar_gm_reads) == (out.nbytes, 0)
    assert_close(out, reference(name, a, b, upper=False, left=left))


@both_ops
@pytest.mark.parametrize("m", [40, 200])
@pytest.mark.parametrize("transpose", [False, True])
def test_a_shared_triangle_is_read_where_it_lies(name, m, transpose):
    (a,), b = on("npu", triangle(m + 3, upper=True)), operand(6, m, 70).npu()
    shared = a[3:, 3:].expand(6, m, m)

    out, launches = recorded(name, shared, b, upper=True, transpose=transpose)

    assert all(launch.bytes_read(a) > 0 for launch in launches)
    assert all(launch.footprint_outside(a, b, out) <= m * 128 * 4 for launch in launches)
    assert_close(out, reference(name, shared, b, upper=True, transpose=transpose))


@both_ops
@pytest.mark.parametrize("m, n", [(20, 1), (150, 3)])
def test_a_shared_triangle_costs_what_folded_columns_cost(name, m, n):
    a, b, folded = on("npu", triangle(m, upper=True), operand(50, m, n), operand(50 * n, m).T)
    batched = recorded(name, a, b, upper=True)[1]
    single = recorded(name, a, folded, upper=True)[1]
    assert multiply_adds(batched) <= 1.1 * multiply_adds(single)
    elements = [sum(x.total.vector_elements for x in launches) for launches in (batched, single)]
    assert elements[0] <= 1.1 * elements[1]


@both_ops
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("pitch", [65535, 65536])
def test_pitches_beyond_16_bits(name, transpose, pitch):
    a, b = triangle(140, upper=False), operand(140, 20)
    storage = torch.empty(140, pitch, device="npu")
    spread = storage[:, :140].copy_(a), storage[:, 140:160].copy_(b)

    out, launches = recorded(name, *spread, upper=False, transpose=transpose)

    assert all(launch.bytes_read(storage) > 0 for launch in launches)
    assert_close(out, reference(name, a, b, upper=False, transpose=transpose))


@both_ops
def test_more_rows_than_the_vendors_limit(name):
    m = 8200
    a, x = torch.ones(m, m, device="npu"), torch.randint(-9, 10, (m,)).float()
    b, expected = (x, x.cumsum(0)) if name == "trmm" else (x.cumsum(0), x)
    assert torch.equal(getattr(ops, name)(a, b.npu(), upper=False).cpu(), expected)


@both_ops
@pytest.mark.parametrize("cores", [1, 20])
def test_the_core_count_does_not_change_the_result(name, cores):
    inputs = on("npu", triangle(2, 300, upper=True), operand(2, 300, 150))
    with stand_in.configure(vector_cores=cores, cube_cores=cores):
        out, launches = recorded(name, *inputs, upper=True)
    assert max(len(launch.cores) for launch in launches) <= cores
    assert torch.equal(out, getattr(ops, name)(*inputs, upper=True))


def test_too_many_batch_axes_are_refused():
    a, b = on("npu", uniform(*7 * [2], 3, 3), uniform(3, 1))
    assert message_of(NotImplementedError, ops.trmm, a, b, upper=True) == (
        "trmm: the batch has shape [2, 2, 2, 2, 2, 2, 2]; "
        "on the NPU at most 6 of its axes may be longer than 1"
    )
