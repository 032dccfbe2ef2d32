import re

import pytest
from support import ROOT, run_python


def run_example(name, *arguments, cwd):
    run = run_python(ROOT / "examples" / name, *arguments, cwd=cwd)
    assert run.returncode == 0, run.stderr
    return run.stdout


def numbers_after(label, text):
    return [float(number) for number in re.findall(rf"{label} +([-+.e\d]+)", text)]


def test_co2_demo_learns_its_penalty(device, tmp_path):
    options = ["--device=cuda"] if device == "cuda" else []  # it finds the others by itself
    output = run_example("co2_smoother.py", "--steps=4", *options, cwd=tmp_path)

    assert f"on {device}." in output
    errors = numbers_after("held-out RMSE", output)
    assert errors[-1] < errors[0] - 0.01
    (difference,) = numbers_after("difference from SciPy:", output)
    assert difference < 1e-3
    assert (tmp_path / "co2_smoother.png").stat().st_size > 10_000


def test_co2_demo_learns_the_same_through_the_pentadiagonal_op(device, tmp_path):
    errors = [
        numbers_after("held-out RMSE", run_example("co2_smoother.py", *options, cwd=tmp_path))
        for name in ("whittaker", "gpsv")
        for options in [("--steps=4", f"--device={device}", f"--smoother={name}")]
    ]
    assert errors[1] == pytest.approx(errors[0], abs=2e-3)


def test_reweighting_finds_the_baselines_under_the_peaks(device, tmp_path):
    output = run_example("spectra_baselines.py", "--spectra=8", f"--device={device}", cwd=tmp_path)

    first, last = numbers_after("baseline error", output)
    assert last < 2 < first
    assert (tmp_path / "spectra_baselines.png").stat().st_size > 10_000


def test_hyperdiffusion_matches_the_fft_and_moves_towards_its_coefficient(device, tmp_path):
    output = run_example("hyperdiffusion.py", "--steps=3", f"--device={device}", cwd=tmp_path)

    assert numbers_after("FFT solution:", output)[0] < 1e-4
    first, last = numbers_after("nu", output)
    assert first < last < 3
    assert (tmp_path / "hyperdiffusion.png").stat().st_size > 10_000


def test_graph_network_turns_noise_edges_down(device, backend, tmp_path):
    options = "--steps=30", f"--device={device}", f"--backend={backend}"
    output = run_example("graph_network.py", *options, cwd=tmp_path)

    losses = numbers_after("loss", output)
    assert losses[-1] < 0.9 * losses[0]
    inside, between = numbers_after("communities:", output)
    assert inside > between + 0.05


def test_conjugate_gradients_differentiate_implicitly(device, tmp_path):
    output = run_example("conjugate_gradients.py", "--steps=1", f"--device={device}", cwd=tmp_path)

    assert numbers_after("iterations:", output)[0] < numbers_after("preconditioned,", output)[0] / 2
    assert numbers_after("dense solve:", output)[0] < 1e-3
    first, last = numbers_after("conductivity error", output)
    assert last < first


def test_gaussian_fit_converges(device, backend, tmp_path):
    options = "--steps=80", f"--device={device}", f"--backend={backend}"
    divergences = numbers_after(
        "divergence", run_example("gaussian_fit.py", *options, cwd=tmp_path)
    )
    assert divergences[-1] < 0.05 * divergences[0]
