import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import line
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays
from line import BOUNDS, PROBLEM, X

import recon_kit as rk
from recon_kit.problem import as_raw
from recon_kit.runs.journal import Journal
from recon_kit.runs.outputs import read
from recon_kit.runs.records import Output

FIXTURE = (Path(__file__).parents[1] / "fixtures" / "journal_v1.jsonl").read_bytes()
VERSION_2 = (Path(__file__).parents[1] / "fixtures" / "journal_v2.jsonl").read_bytes()
POINT = {"a": 1.0, "b": 2.0}
RESULT = read([1.0, 3.0])


def load(path):
    return Journal(path, ["a", "b"])


def study_on(path):
    return rk.Study(rk.Problem({"a": (0, 5), "b": (0, 5)}, [1, np.nan], rk.Gaussian(1)), path)


def numbers(raw):
    return raw[""].values.tolist()


def states(runs):
    return [(run.id, run.status) for run in runs]


def test_version_1_is_read(path):
    path.write_bytes(FIXTURE)
    journal = Journal(path, ["b", "a"])
    assert states(journal.finished) == [(1, "failed"), (0, "ok"), (2, "ok")]
    assert states(journal.pending) == [(3, "pending")]
    ok, failed, added, _ = journal.runs
    assert (ok.params, ok.duration, numbers(ok.values)) == (POINT, 1.5, [1, 3])
    assert numbers(ok.jacobian["b"]) == [0, 1]
    assert failed.reason == "timed out after 5 s"
    assert numbers(added.values)[1] == complex(3, -np.inf)
    path.unlink()
    journal.finish(0, Output(ok.values, ok.jacobian))  # writes everything back
    assert all(run.same_result(other) for run, other in zip(load(path).runs, journal.runs, strict=True))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    values=arrays(st.sampled_from([float, complex]), st.sampled_from([(), (1,), (2, 3)])),
    a=st.floats(allow_nan=False, allow_infinity=False),
)
def test_numbers_round_trip_exactly_as_strict_json(tmp_path_factory, values, a):
    path = tmp_path_factory.mktemp("journal") / "runs.jsonl"
    values = values.T
    Journal(path, ["a"]).add({"a": a}, Output(as_raw(values), {"a": as_raw(values)}))
    (run,) = Journal(path, ["a"]).runs
    assert run.params == {"a": a}
    assert repr(numbers(run.values)) == repr(numbers(run.jacobian["a"])) == repr(values.tolist())
    assert not run.values[""].values.flags.writeable
    for text in path.read_bytes().splitlines():
        json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("stored", [False, True])
def test_laws_of_telling(path, stored):
    study = study_on(path if stored else None)
    journal, (first, second) = study.journal, study.ask(2)
    buffer = np.array([1.0, np.nan])
    study.tell(second.id, buffer)
    (told,) = journal.finished
    assert not told.values[""].values.flags.writeable
    buffer[0] = 9
    study.tell(second.id, [1, np.nan])
    assert journal.finished == [told]
    for other in (buffer, Output([1, np.nan], {"a": [1, 1]})):
        with pytest.raises(ValueError, match="different result"):
            study.tell(second.id, other)
    with pytest.raises(ValueError, match="different result"):
        study.fail(second.id, "too late")
    with pytest.raises(ValueError, match="id 7"):
        study.tell(7, RESULT)
    study.fail(first.id, "lost \udcff")
    study.fail(first.id, "lost \udcff")
    study.tell(first.id, RESULT)
    for view in [journal, load(path)] if stored else [journal]:
        assert states(view.finished) == [(1, "ok"), (0, "pending"), (0, "ok")]
        assert states(view.runs) == [(0, "ok"), (1, "ok")]


@pytest.mark.parametrize(
    ("params", "output", "cause"),
    [
        ({"a": 1}, RESULT, "expected the parameters"),
        ({"a": 1, "b": np.nan}, RESULT, "finite"),
        (POINT, Output([1, 2, 3]), r"\(3,\).*\(2,\)"),
        (POINT, Output(None), "is None"),
        (POINT, Output([1, 2], {"c": [1, 2]}), "jacobian names"),
        (POINT, Output([1, 2], {"a": [1]}), "derivative by a"),
    ],
)
def test_bad_runs_are_refused(path, params, output, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        study_on(path).add(params, output)
    assert not path.exists()


def test_version_2_is_read_and_written(path):
    path.write_bytes(VERSION_2)
    journal = Journal(path)
    ok, failed, coarse, pending = journal.runs
    assert (ok.params, ok.level, ok.descent) == ({"a": 1.0, "b": 2.0, "seed": 2**63 + 1}, "fine", 0)
    assert (ok.values["R"].values.tolist(), ok.values["R"].unit) == ([1, 3], "nm")
    assert (ok.values["R"].dims, ok.values["R"].labels) == (("side",), (("left", "rückwärts"),))
    assert ok.values["rho"].values == 0.5 - 1j
    assert numbers({"": ok.jacobian["b"]["R"]}) == [0, 1]
    assert (failed.reason, failed.descent, pending.status) == ("timed out after 5 s", 1, "pending")
    assert coarse.level == "coarse"
    assert np.isnan(coarse.values["R"].values[0])
    path.unlink()
    journal.save()
    written = path.read_bytes().splitlines()
    assert len(written) == 6
    assert set(written) <= set(VERSION_2.splitlines())


def test_a_study_counts_coarse_runs_apart(path):
    path.write_bytes(VERSION_2)
    data = {"R": [np.nan, 3]}
    study = rk.Study(rk.Problem({"a": (0, 5), "b": (0, 5), "seed": 2**63 + 1}, data, rk.Gaussian(1)), path)
    assert list(study.runs.level) == ["fine", "fine", "coarse", "fine"]
    assert (study.status.calls, study.status.coarse_calls) == (2, 1)


def test_the_descent_stays_with_a_run(path):
    run = load(path).ask(POINT, descent=4)
    load(path).finish(run.id, "lost")
    journal = load(path)
    journal.finish(run.id, RESULT)
    assert [run.descent for run in [*journal.finished, *load(path).runs]] == [4, 4, 4]


def test_a_kill_at_any_byte_of_the_migration_loses_nothing(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    path.write_bytes(FIXTURE)
    journal = load(path)
    assert path.read_bytes() == FIXTURE  # reading changes nothing
    journal.finish(3, RESULT)
    migrated = path.read_bytes()
    assert migrated.startswith(FIXTURE)
    for cut in range(len(FIXTURE), len(migrated) + 1):
        path.write_bytes(migrated[:cut])
        load(path).finish(3, RESULT)
        assert all(run.same_result(other) for run, other in zip(load(path).runs, journal.runs, strict=True))


def test_a_version_1_study_goes_on(path):
    header = {"format": "recon_kit journal", "version": 1, "journal": "0", "names": ["a", "b", "n"], "shape": [21]}
    records = [
        {"id": id, "status": "ok", "params": {"a": a, "b": b, "n": 21.0}, "values": list(a + b * X), "jacobian": {}}
        for id, (a, b) in enumerate([(1.0, 1.0), (3.0, 1.0), (2.0, 4.0)])
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in [header, *records]))
    problem = PROBLEM.replace(parameters=BOUNDS | {"n": 21})
    line.run(lambda p: p["a"] + p["b"] * np.linspace(0, 1, p["n"]), problem, path)
    study = rk.Study(problem, path)
    assert list(study.runs.a[:3]) == [1, 3, 2]
    line.assert_line(study.posterior())


@pytest.mark.parametrize("content", [FIXTURE, VERSION_2], ids=["version 1", "version 2"])
def test_a_cut_at_any_byte_keeps_every_whole_record(content, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    header, *lines = content.splitlines()
    names = json.loads(header)["names"]
    for cut in range(len(content) + 1):
        path.write_bytes(content[:cut])
        whole = [json.loads(text) for text in lines if text in content[:cut] and b'"note"' not in text]
        expected = {record["id"]: record["status"] for record in whole}
        Journal(path, names).add(dict.fromkeys(names, 1), RESULT)
        assert dict(states(Journal(path).runs)) == expected | {len(expected): "ok"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FIXTURE.replace(b'"timed out after 5 s"}', b'"tim'), "line 4"),
        (FIXTURE.replace(b"[1.0,3.0]", b"[1.0]"), "line 5"),
        (FIXTURE + b"[]\n", "line 8"),
        (FIXTURE + FIXTURE.splitlines()[4].replace(b"3.0", b"4.0"), "line 8.*contradicts"),
        (FIXTURE + b'{"id":3,,}\n', "line 8"),
        (FIXTURE.replace(b'"version":1', b'"version":3'), "version 3.*upgrade"),
        (FIXTURE.replace(b'["a","b"]', b'["a","c"]'), r"\['a', 'c'\].*\['a', 'b'\]"),
        (FIXTURE + b'{"id":3,,}', "line 8"),
        (FIXTURE[:-1] + FIXTURE.splitlines()[-1], "line 7"),
        (FIXTURE + b'{"id":4,"sta' + FIXTURE.splitlines()[-1], "line 8"),
        (FIXTURE.replace(b"\n", b" "), "line 1"),
        (FIXTURE.decode().encode("utf-16"), "UTF-8"),
        (b"x,y", "not a recon_kit journal"),
        (b'{"x": 1}\n', "not a recon_kit journal"),
        (b"\x89PNG\r\n", "not a recon_kit journal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_do_not_fit_are_refused_untouched(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        load(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "resaved",
    [
        b"\xef\xbb\xbf" + FIXTURE.replace(b"\n", b" \r\n\r\n").rstrip(),
        FIXTURE.replace(b"\n", b"\r"),
        FIXTURE + b'{"id":4,"sta' + bytes(100),
        FIXTURE.rstrip(),
        FIXTURE + b'{"id":4,"sta\n',
        b"".join(FIXTURE.splitlines(keepends=True)[:3]),
    ],
    ids=["windows", "CR alone", "power cut", "no final newline", "torn", "stale buffer"],
)
def test_an_editor_saves_the_file_while_it_is_open(path, resaved):
    path.write_bytes(FIXTURE)
    journal = load(path)
    path.write_bytes(resaved)
    journal.finish(3, RESULT)
    assert states(load(path).finished) == states(journal.finished)
    assert states(journal.finished) == [(1, "failed"), (0, "ok"), (2, "ok"), (3, "ok")]


@pytest.mark.parametrize("content", [FIXTURE, VERSION_2], ids=["version 1", "version 2"])
def test_a_journal_saved_with_cr_alone_opens_whole_and_survives_an_ask(content, path):
    path.write_bytes(content.replace(b"\n", b"\r"))
    journal = Journal(path)
    journal.ask(dict.fromkeys(journal.names, 1))
    assert states(Journal(path).runs) == list(enumerate(["ok", "failed", "ok", "pending", "pending"]))


def test_old_runs_never_enter_a_new_journal_at_the_same_path(path):
    old = load(path)
    old.ask(POINT)
    path.unlink()
    load(path).ask(POINT)
    with pytest.raises(ValueError, match="replaced by another journal"):
        old.finish(0, RESULT)


def test_an_id_that_two_writers_asked_for_is_refused(path):
    path.write_bytes(FIXTURE)
    journal = load(path)
    path.write_bytes(b"".join(FIXTURE.splitlines(keepends=True)[:-1]))
    load(path).ask(POINT)
    with pytest.raises(ValueError, match=r"line 8.*contradicts"):
        journal.refresh()


def test_a_result_told_to_a_damaged_file_is_saved_once_that_is_mended(path):
    path.write_bytes(FIXTURE)
    journal = load(path)
    path.write_bytes(FIXTURE + b"[]\n")
    with pytest.raises(ValueError, match="line 8"):
        journal.finish(3, RESULT)
    path.write_bytes(FIXTURE)
    journal.ask(POINT)
    assert load(path).runs[3].status == "ok"


def test_relative_paths_are_resolved_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    journal = load("new/folder/runs.jsonl")
    monkeypatch.chdir(tmp_path.parent)
    journal.ask(POINT)
    assert len(load(tmp_path / "new/folder/runs.jsonl").runs) == 1


@pytest.mark.parametrize("written", [0, 20, None])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_loses_nothing(path, monkeypatch, error, written):
    journal = load(path)
    journal.ask(POINT)
    size = path.stat().st_size

    def break_once(descriptor):
        monkeypatch.undo()
        if written is not None:
            os.truncate(path, size + written)
        raise error

    monkeypatch.setattr(os, "fsync", break_once)
    with pytest.raises(type(error)):
        journal.add(POINT, RESULT)
    assert states(journal.finished) == [(1, "ok")]
    if isinstance(error, KeyboardInterrupt):
        assert states(load(path).finished) == [(1, "ok")]
    load(path).add({"a": 0, "b": 0}, read([0, 0]))  # may take the unsaved run's id
    journal.ask(POINT)
    assert states(load(path).runs) == states(journal.runs)
    for view in (journal, load(path)):
        assert sorted(numbers(run.values) for run in view.finished) == [[0, 0], [1, 3]]


def test_concurrent_writers_get_distinct_ids(path):
    def write(a):
        journal = load(path)
        for b in range(15):
            journal.finish(journal.ask({"a": a, "b": b}).id, read([a, b]))

    watcher = load(path)
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(write, range(3)))
    watcher.refresh()
    assert states(watcher.runs) == [(id, "ok") for id in range(45)]
    assert all(numbers(run.values) == list(run.params.values()) for run in watcher.runs)


def test_killed_writers_lose_no_acknowledged_run(path):
    script = """
import sys
from recon_kit.runs.outputs import read
from recon_kit.runs.journal import Journal
journal = Journal(sys.argv[1], ["a", "b"])
while True:
    journal.add({"a": 1, "b": 2}, read([1.0, 3.0]))
    print(journal.finished[-1].id, flush=True)
"""
    command = [sys.executable, "-c", script, path]
    ids = []
    for writer in [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]:
        with writer:
            ids += [int(writer.stdout.readline()) for _ in range(20)]
            writer.kill()
            ids += map(int, writer.stdout)
    assert len(set(ids)) == len(ids)
    assert set(ids) <= {run.id for run in load(path).finished}
