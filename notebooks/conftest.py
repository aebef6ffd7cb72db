"""For the tests: after nbval has run a notebook, check its claims, play with its controls, and run every cell again.

All that happens in the one kernel. The second pass goes backwards, so each cell meets what the later ones left behind.
"""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbval.plugin import IPyNbCell, IPyNbFile

LESSONS = Path(__file__).resolve().parents[1] / "tests" / "lessons"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if isinstance(collector, IPyNbFile) and report.passed:
        report.result += _after_the_first_pass(collector, list(report.result))
        if collector.path.name == "06_your_own_simulator.ipynb" and not shutil.which("ngspice"):
            collector.add_marker(pytest.mark.skip(reason="ngspice is not installed"))
    return report


def _after_the_first_pass(notebook, cells):
    def item(name, cell, like):
        return IPyNbCell.from_parent(notebook, name=name, cell_num=like.cell_num, cell=cell, options=like.options)

    def call(file, function):
        code = f"__import__('runpy').run_path({str(LESSONS / file)!r})[{function!r}](globals())"
        return item(function, nbformat.v4.new_code_cell(code), cells[-1])

    lesson = notebook.path.stem.partition("_")[2]
    again = [item(f"{each.name} again", each.cell, each) for each in reversed(cells)]
    return [call("claims.py", f"check_{lesson}"), call("controls.py", "play"), *again]
