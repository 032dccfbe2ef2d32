"""What the host model counts in sparse solves. Counts are not timings."""

import pytest
import scipy.sparse
import stand_in
import torch
from sparse_levels import exact_problem, layered
from support import lines_per_request
from test_sparse_npu import instruction_length, per_core, stencil

pytestmark = pytest.mark.only("npu")


def solve_and_launches(pattern, width=1, groups=()):
    solve, x = exact_problem(scipy.sparse.tril(pattern), width, groups, "npu")
    with stand_in.record() as launches:
        solution = solve()
    assert torch.equal(solution.cpu(), x)
    assert all(launch.queued for launch in launches)
    return launches


def test_a_chain_takes_one_launch_and_stays_on_chip():
    (launch,) = solve_and_launches(stencil(rows := 100_000, 1))
    assert launch.total.scalar_gm_reads < rows / 10
    assert launch.total.vector_instructions < rows / 10
    assert launch.total.barriers < rows / 100
    assert launch.total.gm_bytes_read < 96 * rows


@pytest.mark.parametrize("width", [1, 3])
def test_cores_share_a_few_wide_levels(width):
    pattern = layered((40_000, 0), (20_000, 6), (1, 30_000), (3, 2), (20_000, 6))
    with stand_in.configure(vector_cores=6):
        launches = solve_and_launches(pattern, width)

    assert len(launches) == 5
    work = per_core(launches[1:2], "gm_bytes_written")
    assert len(work) == 6
    assert work.max() < 1.2 * work.mean()


@pytest.mark.parametrize(("width", "groups"), [(256, ()), (1, (8,)), (64, (2,))])
def test_cores_share_columns_and_systems(width, groups):
    with stand_in.configure(vector_cores=8):
        (launch,) = solve_and_launches(stencil(12, 3), width, groups)
    assert len(launch.cores) == 8
    assert len({core.gm_bytes_written for core in launch.cores}) == 1


@pytest.mark.only("a2")
def test_wide_levels_have_long_instructions():
    assert instruction_length(solve_and_launches(stencil(50, 3))) >= 512


@pytest.mark.only("950")
def test_adjacent_threads_take_adjacent_columns():
    with stand_in.configure(vector_cores=2):
        launches = solve_and_launches(stencil(20, 3), 32)
    assert lines_per_request(launches) <= 2  # a warp covers two entries or rows, of 16 columns
    assert [core.threads for core in launches[0].cores] == [512, 512]
