"""A real external solver, against the closed form of the same circuit."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import numpy as np
import psutil
import pytest
from line import assert_posterior
from processes import eventually, posix

import recon_kit as rk

pytestmark = pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")

LESSON = Path(__file__).parents[2] / "notebooks" / "06_your_own_simulator.ipynb"
CELLS = [cell.source for cell in nbformat.read(LESSON, 4).cells if cell.cell_type == "code"]
STATEMENT = CELLS[: next(i for i, cell in enumerate(CELLS) if "rk.Study(" in cell)]  # the data, model and problem


def closed_form(p):
    s = 2j * np.pi * np.geomspace(100, 1e6, 41)
    impedance = 1 / (1 / (p["R"] + s * p["L"] * 1e-3) + s * p["C"] * 1e-9 + 1e-3 / p["Rp"])
    return {"magnitude": np.abs(impedance), "phase": np.angle(impedance, deg=True)}


def executed(cells):
    names = {}
    for cell in cells:
        exec(cell, names)
    return names


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


def assert_right(post, problem):
    exact = rk.sample(problem, closed_form, ess=8000, vectorized=True)
    assert_posterior(post, {name: (exact[name].mean(), exact[name].std()) for name in exact}, exact.log_evidence)


def running_with(mark):
    processes = [process.info for process in psutil.process_iter(["name", "environ"])]
    return [process["name"] for process in processes if mark in (process["environ"] or ())]


@posix
def test_a_fit_on_four_workers_is_killed_and_resumed(path, tmp_path):
    """After the tenth result, the netlist makes ngspice wait for a `sleep`, so that the kill meets it at work."""
    statement = [cell.replace("quit\n", "shell sh hold\nquit\n") for cell in STATEMENT]
    hold = "test ! -e $TMPDIR/hold || { touch $TMPDIR/held; sleep 600; }"
    statement.append(f"model = rk.Program(model.command, {{'coil.cir': netlist, 'hold': {hold!r}}}, read)")
    fit = f"""if True:
        def report(status):
            print(status.calls)
            if status.calls == 10:
                Path({str(tmp_path)!r}, "hold").touch()

        rk.Study(problem, {str(path)!r}).run(model, 300, workers=4, progress=report)
    """
    command = [sys.executable, "-u", "-c", "\n".join([*statement, fit])]
    with subprocess.Popen(command, env={**os.environ, "THIS_FIT": "1"}, stdout=subprocess.PIPE) as process:
        try:
            assert eventually((tmp_path / "held").exists)
            assert "ngspice" in running_with("THIS_FIT")
        finally:
            process.kill()
        reported = int(process.stdout.readlines()[-1])
    assert eventually(lambda: not running_with("THIS_FIT") and not any(tmp_path.glob("recon_kit_*")))
    (tmp_path / "hold").unlink()

    lesson = executed(["\n".join(statement)])
    study = rk.Study(lesson["problem"], path)
    before = study.runs
    assert (before.status == "ok").sum() >= reported >= 10
    assert study.pending
    after = study.run(lesson["model"], 300, workers=4, progress=False).runs
    assert set(after.status) == {"ok"}
    assert after.L[: len(before)].equals(before.L)
    assert 2 <= study.status.repeats <= 7
    assert_right(study.posterior(8000), study.problem)


def test_every_cell_of_the_lesson_can_run_twice():
    lesson = executed(cell for cell in CELLS for _ in range(2))
    for name in ("study", "watched", "queued"):
        assert lesson[name].done
        assert not lesson[name].pending
    assert_right(lesson["queued"].posterior(8000), lesson["problem"])
    asking = next(cell for cell in CELLS if "submit job" in cell)
    exec(asking, lesson)
    assert not lesson["queued"].pending
