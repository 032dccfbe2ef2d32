"""Every registered op goes through opcheck, which compares its fake kernel with its real one."""

import pytest
import torch
from support import leaves, opcheck, ops, uniform
from torch._subclasses.fake_tensor import FakeTensorMode, UnsupportedOperatorException
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_sparse_ascend as tsa
from torch_sparse_ascend._sparse.pattern import decoded

ALL = {
    name.removeprefix("sparse_ascend::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("sparse_ascend::")
}
TWINS = {name for name in ALL if name.startswith("_differentiate_")}
# Their results depend on the values of a pattern, so they have no fake kernel and cannot be traced.
EAGER = {
    *("_has_sorted_rows", "_transposed_product_pattern", "_find_levels"),
    "_pack",
}
# They take no dense tensor first and return none, and are called only from within kernels.
HOOKS = {"_prepare_python", "_run_signal_handlers", "_cpu_instruction_set", "_compare_source"}
# Their indices come from an analysis that refuses what int32 cannot hold.
INT32_ONLY = {
    *("_sparse_solve", "_find_levels", "_add_entries"),
    *("_multiply_entries", "_transposed_product_pattern"),
}
CPU_ONLY = {
    "_multiply_entries",
    *("_check_source", "_check_source_"),
}


def use_every_op(device):
    def random(*shape):
        return uniform(*shape).to(device)

    bands, b = [random(7, 3) + 6 * (j == 2) for j in range(5)], random(3, 7).T
    ops.gpsv_interleaved_batch(*bands, b)
    ops.gtsv_interleaved_batch(*bands[1:4], b, transpose=True)
    tsa.banded_matvec(bands, b, dim=0)
    factor = tsa.factor_banded(leaves(bands), dim=0)
    (factor.solve(b).sum() + factor.slogdet()[1].sum()).backward()
    ops._log_magnitude(factor._factor)
    tsa.whittaker_lam(b)
    for options in {}, {"weights": b.abs(), "order": 1, "positions": torch.arange(3)}:
        for create_graph in False, True:
            z = tsa.whittaker(b, lam := leaves([b[:, :1].abs()])[0], **options)
            torch.autograd.grad(z.sum(), lam, create_graph=create_graph)
    a = random(7, 7) + 4 * torch.eye(7, device=device)
    tsa.triangular_solve(a, tsa.trmm(*leaves([a]), b, upper=True), upper=False).sum().backward()

    # Out of order, and the first with a repeated entry.
    row, col = torch.tensor([[2, 0, 1, 2, 0, 2], [2, 1, 1, 0, 0, 0]], device=device)
    A, B = (tsa.SparseMatrix.from_coo(row[:n], col[:n], random(n) + 2, (3, 3)) for n in (6, 5))
    x, arrays = random(3, 2), (A._rows.crow, A._rows.col, A.values, (3, 3))
    ops.spmv(*arrays, x.T, transpose=True), ops.spmm(*arrays, x, x, alpha=2.0)
    tsa.sddmm(A, x, x.T), A @ x, A.packed() @ x[:, 0], A.to_dense(), B + B.T, A @ B
    for matrix in (A, B.T):
        tsa.SolvePlan(matrix, upper=False)(matrix.values, x)
    if device == "cpu":
        B.T.solve_triangular(*leaves([x[:, 0]]), upper=True)
        ops._check_source_(tsa.SparseMatrix(a.to_sparse())._token)
        tsa.SparseMatrix(a.to_sparse()) @ b
    return {"gpsv_interleaved_batch_": [((*bands, b.clone()), {})]}


@pytest.fixture(scope="module")
def calls(device):
    """The arguments that each op really gets: those of its first and its last call."""
    seen = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "sparse_ascend":
                seen.setdefault(op._opname, [])[1:] = [(args, kwargs or {})]
            return op(*args, **(kwargs or {}))

    with Recorder():
        composites = use_every_op(device)
    return seen | composites


def test_the_list_is_complete(calls, device):
    assert set(calls) | TWINS | HOOKS | (set() if device == "cpu" else CPU_ONLY) == ALL
    assert {twin.removeprefix("_differentiate_") for twin in TWINS} <= ALL


def variants(name, args):
    """With each index width, and needing gradients if the op has them."""

    def prepare(tensor, width):
        if tensor.dtype == torch.int32:
            return tensor.to(width)
        is_learned = tensor.is_floating_point() and f"_differentiate_{name}" in TWINS
        return tensor.detach().requires_grad_(is_learned)

    has_indices = any(getattr(leaf, "dtype", None) == torch.int32 for leaf in tree_leaves(args))
    for width in [torch.int32] + [torch.int64] * (has_indices and name not in INT32_ONLY):
        if width == torch.int64 and name == "_matrix_product":
            args = (
                *args[:2],
                decoded(args[2]).unpacked().encoded(),
                *args[3:],
            )  # it was packed for int32
        prepared = tree_map_only(torch.Tensor, lambda t, w=width: prepare(t, w), tuple(args))
        # Positions have no derivative.
        yield (*prepared[:3], args[3], *prepared[4:]) if name.startswith("_smooth") else prepared


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.only("cpu")] * (name in CPU_ONLY))
        for name in sorted(ALL - TWINS - HOOKS)
    ],
)
def test_opcheck(name, calls):
    op = getattr(ops, name).default
    for recorded, kwargs in calls[name]:
        for args in variants(name, recorded):
            if name not in EAGER:
                opcheck(op, args, kwargs)
                continue
            torch.library.opcheck(op, args, kwargs, test_utils="test_schema")
            with FakeTensorMode() as mode, pytest.raises(UnsupportedOperatorException):
                op(*tree_map_only(torch.Tensor, mode.from_tensor, args), **kwargs)
    if f"_differentiate_{name}" in TWINS:
        twin = getattr(ops, f"_differentiate_{name}").default
        torch.library.opcheck(twin, (None, *args), kwargs, test_utils="test_schema")
