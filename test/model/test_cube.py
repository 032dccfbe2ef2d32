"""The model's cube calls, against the vendor's tile routines from the ascend-catlass-dsl package.

Our kernels and the model were written from the same documents, and could share a misreading.
"""

import ctypes
import itertools
import re

import pytest
import stand_in
import torch
from model_kernels import ARCH, SOURCES, build, launch, pointer
from support import ROOT

CATLASS = ROOT / "build/stand_in/catlass/catlass/include"
TEMPLATE = re.compile(r"^template\b.*?(?=^template\b|^\} // namespace)", re.DOTALL | re.MULTILINE)
NOT_MODELLED = re.compile(
    r"DataCopyParams|Dn2NzParams|LoadData3D|LoadData2DMx|Sparse|fp8_e8m0_t|CFG_NZ|IsSameType"
    r"|deqScalar|SetFixPipeConfig|QuantMode_t::(?!NoQuant)|CopyL1ToL0A<\s*ArchTag, [\w:<]*int8_t"
    r"|CopyL1ToL0B<\s*ArchTag, [\w:<]*int(8|4b)_t"
)


@pytest.fixture(scope="module")
def vendor_routines(tmp_path_factory):
    """The compiler checks unused templates too, so those that need other calls are left out."""
    overlay = tmp_path_factory.mktemp("catlass")
    for header in CATLASS.glob("catlass/gemm/tile/*/copy_*.hpp"):
        kept = TEMPLATE.sub(
            lambda found: "" if NOT_MODELLED.search(found[0]) else found[0],
            header.read_text("utf-8"),
        )
        path = overlay / header.relative_to(CATLASS)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(kept, "utf-8")
    flags = f"-I{overlay}", f"-I{CATLASS}", f"-DCATLASS_ARCH={ARCH}"
    return ctypes.CDLL(build(SOURCES.parent / "vendor", *flags))


@pytest.mark.parametrize(
    "m, n, k", [(16, 16, 16), (64, 48, 32), (30, 40, 70), (2, 1, 3), (97, 33, 40), (128, 128, 64)]
)
def test_the_vendors_routines_give_exact_products(m, n, k, vendor_routines):
    a, b = torch.randint(-9, 10, (m, k)).float(), torch.randint(-9, 10, (k, n)).float()
    for by_column in itertools.product([False, True], repeat=2):
        stored = [
            (x.T if flip else x).contiguous().npu()
            for x, flip in zip((a, b), by_column, strict=True)
        ]
        c = torch.zeros(m, n, device="npu")
        vendor_routines.launch_tile_product(*map(pointer, [*stored, c]), m, n, k, *by_column)
        assert torch.equal(c.cpu(), a @ b), by_column


def test_atomic_stores_counts_and_rows_that_were_never_loaded():
    x = torch.randint(-9, 10, (11, 8)).float()
    on_device, y = x.npu(), torch.ones(16, 16, device="npu")

    with stand_in.record() as launches:
        launch("add_gram_matrix", on_device, y, 11)

    expected = torch.full((16, 16), torch.nan)
    expected[:11, :11] = 1 + x @ x.T
    torch.testing.assert_close(y.cpu(), expected, rtol=0, atol=0, equal_nan=True)
    assert launches[0].total == stand_in.Counts(x.nbytes, y.nbytes, 0, 0, 0, 16 * 16 * 8)
