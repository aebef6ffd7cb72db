"""For the tests, which run the notebooks: the lesson on ngspice needs that program."""

import shutil

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name == "06_your_own_simulator.ipynb" and not shutil.which("ngspice"):
            item.add_marker(pytest.mark.skip(reason="ngspice is not installed"))
