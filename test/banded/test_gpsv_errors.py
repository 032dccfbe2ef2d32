import pytest
import torch
from banded_reference import dominant, gpsv
from support import message_of, on, ops


@pytest.fixture(params=["real", "meta"])
def system(request, device):
    return [tensor.to(device if request.param == "real" else "meta") for tensor in dominant(4, 3)]


def test_algo(system):
    assert message_of(NotImplementedError, gpsv, *system, 1) == (
        """gpsv_interleaved_batch: algo is 1, which is not implemented; it must be 0 (QR)"""
    )
    assert "algo is 2" in message_of(NotImplementedError, gpsv, *system, 2)
    assert message_of(ValueError, gpsv, *system, -1) == (
        """gpsv_interleaved_batch: algo is -1; it must be 0 (QR)"""
    )
    assert "algo is 3" in message_of(ValueError, ops.gpsv_interleaved_batch_, *system, 3)


def test_shapes(system):
    ds, dl, d, du, dw, b = system
    assert message_of(ValueError, gpsv, ds[2:], dl, d, du, dw, b) == (
        """gpsv_interleaved_batch: ds has shape [2, 3] but b has [4, 3]; both must be [m, *batch], with equally many axes and one m"""
    )
    assert message_of(ValueError, gpsv, ds, dl[:, 0], d, du, dw, b) == (
        """gpsv_interleaved_batch: dl has shape [4] but b has [4, 3]; both must be [m, *batch], with equally many axes and one m"""
    )
    assert message_of(ValueError, gpsv, ds, dl, d, du[:, :2], dw, b) == (
        """gpsv_interleaved_batch: du has shape [4, 2]; its batch axis 1 must have size 1 or 3, as in the other arguments"""
    )
    assert message_of(ValueError, gpsv, *(t[0, 0] for t in system)) == (
        """gpsv_interleaved_batch: b has no axes; it must have shape [m, *batch]"""
    )
    assert "one m" in message_of(ValueError, gpsv, ds, dl, d[:1], du, dw, b)


def test_mixed_dtypes(system):
    system[2] = system[2].half()
    assert message_of(TypeError, gpsv, *system) == (
        """gpsv_interleaved_batch: d has dtype torch.float16 but b has torch.float32; they must have one dtype, so convert one with .to(dtype)"""
    )


def test_mixed_devices(device):
    *bands, b = dominant(4, 3)
    other = "meta" if device == "cpu" else device
    message = message_of(ValueError, gpsv, *bands, b.to(other))
    assert message.startswith(f"gpsv_interleaved_batch: ds is on cpu but b is on {other}")


@pytest.mark.only("cpu")
def test_integers():
    integers = [tensor.long() for tensor in dominant(4, 3)]
    assert message_of(NotImplementedError, gpsv, *integers) == (
        """gpsv_interleaved_batch: b has dtype torch.int64; it must be float32, float64, complex64, complex128, float16 or bfloat16, so convert it with .to(dtype)"""
    )


@pytest.mark.only("npu")
def test_float64_on_the_npu():
    doubles = [tensor.double().npu() for tensor in dominant(4, 3)]
    assert message_of(NotImplementedError, gpsv, *doubles) == (
        """gpsv_interleaved_batch: b has dtype torch.float64; on the NPU it must be float32, float16 or bfloat16, so convert it with .to(dtype)"""
    )


@pytest.mark.parametrize("index", range(6))
def test_missing_operand(index, system):
    system[index] = None
    name = ["ds", "dl", "d", "du", "dw", "b"][index]
    assert f": {name} is None" in message_of(ValueError, gpsv, *system)


def test_in_place_needs_room_for_the_solution(device):
    *bands, b = on(device, *dominant(4, 3))
    x, before = b[:, :1], b.clone()
    solve = ops.gpsv_interleaved_batch_
    assert message_of(ValueError, solve, *bands, x) == (
        """gpsv_interleaved_batch_: x has shape [4, 1]; to hold the solution it must have shape [4, 3]"""
    )
    assert "written-to tensor" in message_of(RuntimeError, solve, *bands, x.expand(4, 3))
    assert torch.equal(b, before)
