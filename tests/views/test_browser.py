"""The panels in real JupyterLab, and the report, in the chromium on PATH.

Set RECON_KIT_SCREENSHOTS to a folder to keep pictures of them.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the browser tests need chromium on PATH")
PATIENCE = 180  # seconds, which only a failure or a loaded machine uses up
LABEL = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1> 50% $ and $"
SETUP = f"""
import pathlib, time
import numpy as np
import recon_kit as rk

x = np.linspace(0, 1, 21)
def line(p):
    return p["a"] / 1e-12 + p[{LABEL!r}] * x
def gated(p):
    while not pathlib.Path("go").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.05)
    return line(p)
def broken(p):
    raise NameError({LABEL!r})

parameters = {{"a": rk.Parameter(0, 5e-12, label="offset", unit="m"), {LABEL!r}: (0, 5)}}
data = 1 + 2 * x + np.random.default_rng(0).normal(0, 0.1, 21)
problem = rk.Problem(parameters, data, x=x, x_label="50% $ and $")
study = rk.Study(problem, None).run(line, 60, progress=False)
post = study.posterior(1000)
rk.report(post, "report.html", title={LABEL!r});
"""
CELLS = {
    "setup": SETUP,
    "figure": "rk.plot.corner(post)",
    "displays": "display(problem, study, post)",
    "explore": "rk.widgets.explore(problem, study)",
    "what_if": "rk.widgets.what_if(study)",
    "monitor": "rk.widgets.monitor(rk.Study(problem, 'line.jsonl'), gated, 60)",
    "broken": "rk.widgets.monitor(rk.Study(problem, 'broken.jsonl'), broken, 60)",
}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def address(folder):
    """Of the notebook, on a server that keeps all its state in `folder`."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS.values()])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "panels.ipynb")
    settings = {
        "notebook-extension/tracker": {"windowingMode": "none"},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    }
    for name, values in settings.items():
        path = folder / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex()
    homes = {f"JUPYTER_{name.upper()}_DIR": str(folder / name) for name in ("config", "data", "runtime")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=folder,
            env=os.environ | homes | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(folder / "ipython")},
            stdout=log,
            stderr=log,
        )

    def announced():
        assert server.poll() is None, (folder / "server.log").read_text()
        return "".join(path.read_text() for path in folder.glob("runtime/jpserver-*.json")).rpartition("}")[0]

    try:
        port = json.loads(until(announced) + "}")["port"]
        yield f"http://127.0.0.1:{port}/lab/tree/panels.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


@pytest.fixture(scope="module")
def page(address):
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_context(viewport={"width": 1500, "height": 1400}).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        assert page.locator(".jp-RenderedText[data-mime-type$=stderr]").all_inner_texts() == []
        expect(page.locator(".rk-panel")).to_have_count(4)
        yield page
        browser.close()


def output(page, name):
    return page.locator(".jp-CodeCell").nth(list(CELLS).index(name)).locator(".jp-OutputArea")


def press(panel, name):
    panel.get_by_role("button", name=name, exact=True).click()


def keep(target, name, **options):
    if folder := os.environ.get("RECON_KIT_SCREENSHOTS"):
        target.screenshot(path=Path(folder) / f"{name}.png", **options)


def test_a_figure_shows_once_in_a_fresh_kernel(page):
    expect(output(page, "figure").locator("img")).to_have_count(1)
    expect(output(page, "figure").locator(".jp-OutputArea-child")).to_have_count(1)


def test_sliders_and_buttons_change_the_picture(page):
    panel = output(page, "explore")
    expect(panel.locator(".noUi-handle")).to_have_count(3)
    expect(panel.locator("img")).to_have_count(1)  # the still picture is not shown beside the live one
    for index in range(3):
        before = panel.locator("img").get_attribute("src")
        track = panel.locator(".noUi-target").nth(index)
        track.locator(".noUi-handle").drag_to(track, target_position={"x": 120, "y": 2})
        expect(panel.locator("img")).not_to_have_attribute("src", before)
    expect(panel).not_to_contain_text("residual 1 σ²")
    press(panel, "MAP")
    expect(panel).to_contain_text("residual 1 σ²")  # as it must be at the best unknown sigma
    keep(panel, "explore")


def test_start_stop_and_resume(page, folder):
    panel = output(page, "monitor")
    press(panel, "Start")
    until((folder / "waiting").exists)
    press(panel, "Stop")
    expect(panel).to_contain_text("Stopping")
    (folder / "go").touch()
    expect(panel).to_contain_text("Stopped: 1 of 60 calls")
    press(panel, "Resume")
    expect(panel).to_contain_text("Converged after")
    expect(panel.locator("td").last).to_have_css("white-space", "nowrap")
    keep(panel, "monitor")


def test_what_if_changes_the_result(page):
    panel = output(page, "what_if")
    before = panel.locator("img").get_attribute("src")
    panel.get_by_placeholder("indices").fill("99")
    press(panel, "Apply")
    expect(panel.locator("b").first).to_contain_text("cannot mask")
    panel.get_by_placeholder("indices").fill("0-12")
    panel.locator("select").last.select_option("Student-t")
    press(panel, "Apply")
    expect(panel).to_contain_text("sd ratio")
    expect(panel).not_to_contain_text("cannot mask")
    expect(panel.locator("img")).not_to_have_attribute("src", before)
    assert float(panel.locator("tbody tr").first.locator("td").last.inner_text()) > 2
    keep(panel, "what_if")


def test_a_failing_model_shows_its_error(page):
    panel = output(page, "broken")
    press(panel, "Start")
    expect(panel).to_contain_text("Failed:")
    expect(panel.locator("b").first).to_contain_text(f"NameError: {LABEL}")
    keep(panel, "broken")


def test_labels_stay_text_in_the_notebook(page):
    for name in ("displays", "explore", "what_if"):
        expect(output(page, name)).to_contain_text(LABEL)
    expect(output(page, "displays").get_by_text(LABEL, exact=True)).to_have_count(3)
    assert page.locator(".jp-OutputArea mjx-container").count() == 0
    assert page.evaluate("window.hacked") is None


def test_the_report_needs_nothing_else_and_keeps_labels_as_text(page, folder):
    report, requests = page.context.new_page(), []
    report.on("request", lambda request: requests.append(request.url))
    report.goto(address := (folder / "report.html").as_uri())
    expect(report.locator("h1")).to_have_text(LABEL)
    expect(report.locator("#estimates")).to_contain_text(LABEL)
    assert report.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert report.evaluate("window.hacked") is None
    assert [url for url in requests if not url.startswith("data:")] == [address]
    keep(report, "report", full_page=True)
    report.close()
