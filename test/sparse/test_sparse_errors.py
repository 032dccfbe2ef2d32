import pytest
import torch
from sparse_reference import ragged
from support import message_of, on, ops, uniform

import torch_sparse_ascend as tsa

MALFORMED = {
    "crow[0] is 1; it must be 0": ([1, 2, 3], [0, 1, 2]),
    "crow[2] is 3 after 9; crow must not decrease": ([0, 9, 3], [0, 1, 2]),
    "crow[1] is -5 after 0; crow must not decrease": ([0, -5, 3], [0, 1, 2]),
    "crow ends at 2 but col has 3 entries; they must be equal": ([0, 1, 2], [0, 1, 2]),
    "crow ends at 1000000 but col has 3 entries; they must be equal": ([0, 1, 10**6], [0, 1, 2]),
    "col[2] is 3; it must be in [0, 3)": ([0, 2, 3], [0, 1, 3]),
    "col[0] is -1; it must be in [0, 3)": ([0, 2, 3], [-1, 1, 2]),
    "col[1] is 4294967296; it must be in [0, 3)": ([0, 2, 3], [0, 2**32, 2]),
}

CALLS = {
    "spmv": lambda crow, col, ones: ops.spmv(crow, col, ones(3), (2, 3), ones(3)),
    "spmv^T": lambda crow, col, ones: ops.spmv(crow, col, ones(3), (2, 3), ones(2), transpose=True),
    "spmm": lambda crow, col, ones: ops.spmm(crow, col, ones(3), (2, 3), ones(3, 20)),
    "sddmm": lambda crow, col, ones: ops.sddmm(crow, col, ones(2, 4), ones(4, 3)),
}


@pytest.mark.only("cpu", "npu")  # an assertion leaves a CUDA context unusable
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("fault", MALFORMED)
def test_malformed_pattern(fault, call, device):
    for index in (torch.int64, torch.int32)[: 1 if "4294967296" in fault else 2]:
        crow, col = (torch.tensor(array, dtype=index).to(device) for array in MALFORMED[fault])

        def run(crow=crow, col=col):
            CALLS[call](crow, col, lambda *shape: torch.ones(shape, device=device)).cpu()

        if device == "cpu":
            assert message_of(ValueError, run) == f"{call.removesuffix('^T')}: {fault}"
        else:
            with pytest.raises(RuntimeError, match="assert"):
                run()


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_matrix_checks_its_pattern_at_once(fault, device):
    arrays = on(device, *map(torch.tensor, MALFORMED[fault]), uniform(3))
    assert (
        message_of(ValueError, tsa.SparseMatrix.from_csr, *arrays, (2, 3))
        == f"SparseMatrix: {fault}"
    )


@pytest.mark.only("cpu")
@pytest.mark.parametrize("transpose", [False, True])
def test_a_fault_anywhere_in_a_large_pattern_is_found(transpose):
    pattern = ragged(9000, 9000, longest=8)
    values, x = pattern.values(), uniform(9000)
    for turn in range(60):
        arrays = [array.clone() for array in pattern[:2]]
        spoilt = arrays[turn % 2]
        spoilt[torch.randint(len(spoilt), ())] = [-1, 2**31 - 1, -(2**31)][turn % 3]
        with pytest.raises(ValueError, match=r"spmv: (crow|col)"):
            ops.spmv(*arrays, values, pattern.size, x, transpose=transpose)


@pytest.fixture
def arguments(device):
    return on(device, torch.tensor([0, 2, 3]), torch.tensor([0, 1, 2]), uniform(3), uniform(3))


def test_shapes(arguments):
    crow, col, values, x = arguments

    def error(op=ops.spmv, crow=crow, values=values, size=(2, 3), x=x, y=None, **options):
        return message_of(ValueError, op, crow, col, values, size, x, y, **options)

    assert error(size=(3, 3)) == (
        """spmv: size is [3, 3] and crow has 3 entries; size must not be negative, and crow must have size[0] + 1"""
    )
    assert error(crow=crow[None]) == (
        """spmv: crow has shape [1, 3] and col [3]; they must be [rows + 1] and [nnz]"""
    )
    assert error(values=values[:2]) == (
        """spmv: values has shape [2]; it must be [*, 3], one value per entry of col"""
    )
    assert error(x=x[:1]) == (
        """spmv: x has shape [1]; it must be [*, 3], to match the matrix's columns"""
    )
    assert error(transpose=True) == (
        """spmv: x has shape [3]; it must be [*, 2], to match the matrix's rows"""
    )
    assert error(op=ops.spmm) == (
        """spmm: x has shape [3]; it must be [*, 3, n]. For a vector, use spmv"""
    )
    assert error(y=x) == ("""spmv: y has shape [3]; it must be [*, 2], like the product""")
    assert error(values=values.expand(2, 3), x=x.expand(4, 3)) == (
        """spmv: x has shape [4, 3]; its batch axes, [4], must broadcast with the other arguments', [2]"""
    )
    assert message_of(ValueError, ops.sddmm, crow, col, x[:, None], x[None]) == (
        """sddmm: a has shape [3, 1]; it must be [*, 2, 1], with the pattern's rows"""
    )
    assert message_of(ValueError, ops.sddmm, crow, col, x[:2, None], x[:, None]) == (
        """sddmm: b has shape [3, 1]; it must be [*, 1, 1], to match the columns of a"""
    )


def test_dtypes(arguments):
    crow, col, values, x = arguments

    def error(kind, crow=crow, col=col, values=values, x=x, y=None, **options):
        return message_of(kind, ops.spmv, crow, col, values, (2, 3), x, y, **options)

    assert error(TypeError, col=col.int()) == (
        """spmv: col has dtype torch.int32 but crow has torch.int64; they must have one dtype, so convert one with .to(dtype)"""
    )
    assert error(TypeError, crow=crow.float(), col=col.float()) == (
        """spmv: crow and col have dtype torch.float32; they must be int32 or int64"""
    )
    assert error(TypeError, x=x.half()) == (
        """spmv: x has dtype torch.float16 but values has torch.float32; they must have one dtype, so convert one with .to(dtype)"""
    )
    assert error(TypeError, y=x[:2].half()) == (
        """spmv: y has dtype torch.float16; it must have the output's, torch.float32"""
    )
    assert error(TypeError, out_dtype=torch.float16) == (
        """spmv: out_dtype is torch.float16 but values has torch.float32; only half types can ask for another, torch.float32"""
    )
    assert error(TypeError, alpha=1j) == (
        """spmv: alpha is (0,1); for torch.float32 it must be real"""
    )
    assert error(ValueError, values=values.int(), x=x.int(), beta=0.5) == (
        """spmv: beta is 0.5; for torch.int32 it must be a whole number in its range"""
    )
    assert "values has dtype torch.int64" in error(NotImplementedError, values=col, x=col)


def test_mixed_devices(arguments, device):
    other = "meta" if device == "cpu" else "cpu"
    for index in range(4):
        crow, col, values, x = (t.to(other) if i == index else t for i, t in enumerate(arguments))
        assert "one device" in message_of(ValueError, ops.spmv, crow, col, values, (2, 3), x)


def test_python_functions(arguments):
    crow, col, values, x = arguments
    A = tsa.SparseMatrix.from_csr(crow, col, values, (2, 3))
    assert message_of(ValueError, lambda: A @ x[:2]) == (
        """SparseMatrix product: x has shape [2]; it must be [*, 3], to match the matrix's columns"""
    )
    assert message_of(ValueError, lambda: x.expand(5, 3) @ A) == (
        """SparseMatrix product: x has shape [5, 3]; on the left it must be [*, 2], to match the matrix's rows"""
    )
    assert message_of(ValueError, tsa.spmm, A, x) == (
        """spmm: x has shape [3]; it must be [*, 3, n]. For a vector, use spmv"""
    )
    assert message_of(ValueError, tsa.spmv, A, x, x[:1]) == (
        """spmv: y has shape [1]; it must be [*, 2], like the product"""
    )
    assert message_of(TypeError, tsa.spmv, A, x, x[:2].half()) == (
        """spmv: y has dtype torch.float16; it must have the output's, torch.float32"""
    )
    assert message_of(ValueError, tsa.spmv, A, x, alpha=x) == (
        """spmv: alpha has shape [3]; it must be a number or a 0-d tensor"""
    )
    assert message_of(ValueError, tsa.spmv, A.to(torch.int32), x.int(), alpha=0.5) == (
        """spmv: alpha is 0.5; for torch.int32 it must be a whole number, or else convert the matrix with .to(dtype)"""
    )
    assert message_of(TypeError, tsa.spmv, x, x) == (
        """spmv: A is a tensor of layout torch.strided; it must be a CSR tensor, or pass SparseMatrix(A)"""
    )
    assert message_of(ValueError, tsa.sddmm, A, x[:2, None], x[None, :2]) == (
        """sddmm: b has shape [1, 2]; it must be [*, p, 3], with the pattern's columns"""
    )
    assert message_of(ValueError, A.with_values, values[:2]) == (
        """SparseMatrix: values has shape [2]; it must be [*, 3], one value per entry"""
    )


def test_constructors(arguments):
    crow, col, values, _ = arguments
    from_csr, from_coo = tsa.SparseMatrix.from_csr, tsa.SparseMatrix.from_coo
    assert message_of(ValueError, from_csr, crow, col, values, (3, 3)) == (
        """SparseMatrix: crow has shape [3]; for 3 rows it must be [4]"""
    )
    assert message_of(ValueError, from_csr, crow, col, values, (2, -3)) == (
        """SparseMatrix: size is [2, -3]; it must be [rows, columns]"""
    )
    assert message_of(TypeError, from_csr, [0, 2, 3], col, values, (2, 3)) == (
        """SparseMatrix: crow is list; it must be an int32 or int64 tensor, such as torch.as_tensor(crow, dtype=torch.int64)"""
    )
    assert message_of(ValueError, from_coo, col, col, values, (2, 3)) == (
        """SparseMatrix: row[2] is 2; it must be in [0, 2)"""
    )
    assert message_of(ValueError, from_coo, col, col, values, (3, 3), index_base=1) == (
        """SparseMatrix: row[0] is 0; it must be in [1, 4)"""
    )
    assert message_of(ValueError, from_csr, crow, col, values, (2, 3), index_base=1) == (
        """SparseMatrix: crow[0] is -1; it must be 0 (all after subtracting index_base=1)"""
    )
    assert message_of(TypeError, tsa.SparseMatrix, [[1.0]]) == (
        """SparseMatrix: source is a list; it must be a torch tensor, a SciPy sparse matrix or a NumPy array, such as numpy.asarray(source)"""
    )
    assert message_of(ValueError, tsa.SparseMatrix, torch.ones(2, 2, 2).to_sparse_csr()) == (
        """SparseMatrix: the matrix is batched, with shape [2, 2, 2]; it must be 2-D"""
    )
    assert message_of(ValueError, tsa.SparseMatrix, torch.ones(2, 2).to_sparse(1)) == (
        """SparseMatrix: the matrix is hybrid; each of its entries must be one number"""
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda A: A.solve_triangular(A.values.new_ones(3), upper=True),
        lambda A: A.solve_triangular(A.values.new_ones(3, 2), upper=True),
        lambda A: A @ A.values.new_ones(3),
        lambda A: A.packed(),
        lambda A: A.to_torch(),
        lambda A: A.to_dense(),
        lambda A: A.T.coalesce(),
        lambda A: 2 * A,
        lambda A: A + A,
        lambda A: A @ A,
    ],
)
def test_values_that_shrank_after_construction(use, device):
    diagonal, values = torch.arange(3, device=device), torch.ones(3, device=device)
    A = tsa.SparseMatrix.from_coo(diagonal, diagonal, values, (3, 3))
    values.data = values[:1].clone()
    with pytest.raises(ValueError, match=r"has shape \[1\]; it must be \[\*, 3\]"):
        use(A)


@pytest.mark.parametrize("shape", [(2, 1, 1), (1, 2, 2), (1, 3, 2), (1, 0, 0)])
def test_blocks_that_do_not_fit(shape):
    indices = torch.tensor([0, 1]), torch.tensor([0])
    source = torch.sparse_bsr_tensor(*indices, torch.ones(shape), (3, 3), check_invariants=False)
    with pytest.raises(ValueError, match=r"there must be 1, .* divides the shape, \[3, 3\]"):
        tsa.SparseMatrix(source)


def test_sizes_and_integer_scalars_are_never_rounded(arguments):
    crow, col, values, x = arguments
    with pytest.raises(ValueError, match=r"size is \[2, 3.5\]"):
        tsa.SparseMatrix.from_csr(crow, col, values, (2, 3.5))
    A = tsa.SparseMatrix.from_csr(crow, col, values.int(), (2, 3))
    for scale in (lambda c: c * A, lambda c: tsa.spmv(A, x.int(), alpha=c)):
        with pytest.raises(ValueError, match=r"is 2147483648; it must be in the range of"):
            scale(2**31)
    assert (A / 0.5).values.tolist() == (2 * A).values.tolist()
