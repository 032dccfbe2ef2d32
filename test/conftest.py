"""One suite for every device: `cpu`, `npu` under test/with_npu, or the one in TSA_TEST_DEVICE."""

import os

import hypothesis
import pytest
import torch

import torch_sparse_ascend  # noqa: F401

CHIP = os.environ.get("STAND_IN_CHIP")
DEVICE = "npu" if CHIP else os.environ.get("TSA_TEST_DEVICE", "cpu")

collect_ignore = [] if CHIP else ["model"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "only(*targets): belongs to the runs on those devices or chips"
    )


def pytest_collection_modifyitems(config, items):
    def belongs(item):
        return all({DEVICE, CHIP} & set(mark.args) for mark in item.iter_markers("only"))

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


def pytest_generate_tests(metafunc):
    """A test that takes `dtype` runs for every floating dtype of the device."""
    dtypes = [torch.float32, torch.float16, torch.bfloat16]
    if DEVICE != "npu":
        dtypes += [torch.float64, torch.complex64, torch.complex128]
    if "dtype" in metafunc.fixturenames:
        metafunc.parametrize("dtype", dtypes, ids=lambda dtype: str(dtype).removeprefix("torch."))


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture(scope="session")
def backend():
    """Inductor has no code generator for the stand-in."""
    return "aot_eager" if DEVICE == "npu" else "inductor"


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()
