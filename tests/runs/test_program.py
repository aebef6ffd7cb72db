import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from distributed import Client
from line import assert_line, run
from processes import ended, eventually, local_cluster, pids_in, posix

import recon_kit as rk
from recon_kit.runs.workers import Pool

pytestmark = posix

SOLVER = 'BEGIN { for (i = 0; i <= 20; i++) printf "%.17g\\n", {{a}} + {{ b }} * i / 20 > "out.txt" }'


def read_out(folder):
    return np.loadtxt(folder / "out.txt")


def printed(folder):
    return (folder / "stdout.log").read_text()


def hanging(pids):
    """A solver with a child, and a daemon that has left its process group and its parent."""
    daemon = "import os, time; os.setsid(); time.sleep(600)"
    script = f"""sleep 600 & child=$!; daemon=$('{sys.executable}' -c '{daemon}' >/dev/null & echo $!)
    echo meshing >&2; echo $$ $child $daemon > '{pids}'; sleep {{{{x}}}}"""
    return rk.Program(["sh", "solve"], {"solve": script}, lambda folder: 1.0)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where the calls' folders are made."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return lambda: list(folder.glob("recon_kit_*"))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_fit_through_files(workers, scratch):
    study = run(rk.Program(["awk", "-f", "line.awk"], {"line.awk": SOLVER}, read_out), workers=workers)
    assert_line(study.posterior())
    assert not scratch()


def test_values_arrive_exactly_and_no_shell_reads_them():
    inputs = {"deep/in.txt": "{{x}} {{{n}}} {{1, 2}} {x} µ\r\n"}
    params = {"x": np.float64(0.1) + 0.2, "n": 2**63 + 1}
    program = rk.Program(["cat", "deep/in.txt"], inputs, lambda folder: (folder / "stdout.log").read_bytes())
    assert program(params).decode() == "0.30000000000000004 {9223372036854775809} {{1, 2}} {x} µ\r\n"
    assert rk.Program(["echo", "$HOME; *", "-x={{x}}"], {}, printed)({"x": 1e-9}) == "$HOME; * -x=1e-09\n"


def test_a_folder_of_inputs_with_its_own_script_and_a_binary_file(tmp_path, monkeypatch):
    inputs = tmp_path / "case"
    inputs.mkdir()
    (inputs / "mesh.bin").write_bytes(b"\0{{x}}{{y}}")
    (inputs / "solve").write_text("#!/bin/sh\necho {{x}}; cat mesh.bin; rm mesh.bin")
    (inputs / "solve").chmod(0o555)
    monkeypatch.chdir(tmp_path)
    program = rk.Program(["./solve"], "case", printed)
    monkeypatch.chdir(tmp_path.parent)
    assert [program({"x": x}) for x in (1, 2.5)] == ["1\n\0{{x}}{{y}}", "2.5\n\0{{x}}{{y}}"]


def test_outputs_that_are_read_on_demand_outlive_the_folder(tmp_path):
    np.savez(tmp_path / "made.npz", R=[1.0, 2.0])
    program = rk.Program(["cp", tmp_path / "made.npz", "out.npz"], {}, lambda folder: np.load(folder / "out.npz"))
    assert program({})["R"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("seq 9999 >&2; echo no mesh >&2; exit 3", "exited with code 3.*9999 no mesh"),
        ("echo diverged; kill -9 $$", "signal.*diverged"),
        ("echo nan > other.txt; echo singular >&2", "FileNotFoundError.*singular"),
    ],
)
def test_a_failure_keeps_its_folder_and_says_why(script, cause, scratch):
    study = run(rk.Program(["sh", "solve"], {"solve": f"{script} # {{{{a}}}} {{{{b}}}}"}, read_out), budget=1)
    (reason,) = study.runs.reason
    (folder,) = scratch()
    assert re.search(cause, reason)
    assert str(folder.resolve()) in reason
    assert len(reason) < 1000
    assert repr(float(study.runs.a[0])) in (folder / "solve").read_text()


def test_an_old_output_among_the_inputs_is_not_taken_for_the_result():
    with pytest.raises(RuntimeError, match=r"did not write out\.txt"):
        rk.Program(["true"], {"out.txt": "1"}, read_out)({})
    assert rk.Program(["cp", "in.txt", "out.txt"], {"in.txt": "2", "out.txt": "1"}, read_out)({}) == 2


@pytest.mark.parametrize(
    ("command", "inputs", "cause"),
    [
        (["no-such-solver"], {}, "no-such-solver.*PATH"),
        (["./solve"], {}, "no executable file"),
        ("cat in.txt", {}, "must be a list"),
        (["cat"], "no-such-folder", "no-such-folder"),
        (["cat"], {"../in.txt": ""}, "outside"),
        (["cat"], {"in.txt": Path("template.txt")}, "text"),
        (["cat"], {"in.txt": "{{a}} {{b}} {{c}}"}, r"in\.txt has the placeholder \{\{c\}\}"),
        (["cat", "{{A}}"], {}, r"command has the placeholder \{\{A\}\}"),
    ],
)
def test_mistakes_are_named_before_any_call(command, inputs, cause, path, scratch):
    with pytest.raises((OSError, TypeError, ValueError), match=cause):
        run(rk.Program(command, inputs, read_out), journal=path)
    assert not path.exists()
    assert not scratch()


def test_a_parameter_without_a_placeholder_is_pointed_out():
    with pytest.warns(UserWarning, match=r"never sees \['b'\]"):
        run(rk.Program(["seq", "21"], {"in": "{{a}} {b}"}, lambda folder: np.loadtxt(folder / "stdout.log")), budget=1)


def test_an_edited_template_is_refused(path):
    run(rk.Program(["awk", "-f", "in"], {"in": SOLVER}, read_out), journal=path, budget=4)
    with pytest.raises(ValueError, match="model has changed"):
        run(rk.Program(["awk", "-f", "in"], {"in": SOLVER.replace("/ 20", "/ 21")}, read_out), journal=path)


@pytest.fixture(params=["loky", "threads", "dask"])
def executor(request, scratch):
    if request.param == "dask":
        with local_cluster() as cluster, Client(cluster) as client:
            yield client
    else:
        with ThreadPoolExecutor(1) as threads:
            yield threads if request.param == "threads" else None


def test_no_process_outlives_a_success_or_a_timeout(executor, tmp_path, scratch):
    with closing(Pool(hanging(tmp_path / "pids"), 1, executor, 2)) as pool:
        assert pool.call({"x": 0.3}).output == 1
        assert all(map(ended, pids_in(tmp_path / "pids")))
        assert not scratch()
        reason = pool.call({"x": 60}).reason
        assert all(map(ended, pids_in(tmp_path / "pids")))
    assert re.search(f"timed out after 2 s.*{scratch()[0].name}.*meshing", reason)


def test_an_abandoned_call_leaves_nothing(executor, tmp_path, scratch):
    with closing(Pool(hanging(tmp_path / "pids"), 2, executor)) as pool:
        pool.submit(0, {"x": 600})
        pids = pids_in(tmp_path / "pids")
    assert eventually(lambda: all(map(ended, pids)) and not scratch())


@pytest.mark.parametrize("workers", [1, 2])
def test_a_kill_leaves_nothing(workers, tmp_path, scratch):
    script = f"""if True:
        import cloudpickle, sys
        from recon_kit.runs.workers import Pool
        Pool(cloudpickle.load(sys.stdin.buffer), {workers}).call({{"x": 600}})
    """
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        cloudpickle.dump(hanging(tmp_path / "pids"), process.stdin)
        process.stdin.close()
        pids = pids_in(tmp_path / "pids")
        process.kill()
    assert eventually(lambda: all(map(ended, pids)) and not scratch())
