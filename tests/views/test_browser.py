"""The panels in real JupyterLab, and the report, in the chromium on PATH, in a window of 1280 x 720.

Set RECON_KIT_SCREENSHOTS to a folder to keep pictures of them.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from ast import literal_eval
from collections import Counter
from pathlib import Path

import nbformat
import pypdf
import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the browser tests need chromium on PATH")
PATIENCE = 180  # seconds, which only a failure or a loaded machine uses up
LABEL = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1> 50% $ and $"
SETUP = f"""
import base64, pathlib, time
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
slows = []
def endless(p):
    time.sleep(1000)
def broken(p):
    raise NameError({LABEL!r})

parameters = {{"a": rk.Parameter(0, 5e-12, label="offset", unit="m"), {LABEL!r}: (0, 5)}}
data = 1 + 2 * x + np.random.default_rng(0).normal(0, 0.1, 21)
problem = rk.Problem(parameters, data, x=x, x_label="50% $ and $")
study = rk.Study(problem, None).run(line, 60, progress=False)
post = study.posterior(1000)
rk.report(post, "report.html", title={LABEL!r});
"""
SHARP = """
def sharp(p):
    return p["a"] + p["c"] * x
bounds = {"a": (0, 1000), "c": (-500, 500), "wavelength": rk.Parameter(1000, 2000, log=True)}
exact = rk.widgets.explore(rk.Problem(bounds, 2.341 + 0.527 * x, rk.Gaussian(0.003)), sharp)
exact
"""
CROWDED = """
names = [f"thickness_of_the_oxide_layer{i:02}" for i in range(20)]
design = np.random.default_rng(0).normal(size=(20, 60))
def layers(p):
    return sum((p[name] - 1549) * row for name, row in zip(names, design))
parameters = dict.fromkeys(names, rk.Parameter(1549, 1552, unit="nm"))
twenty = rk.Problem(parameters, np.ones(20) @ design, rk.Gaussian(0.001))
rk.report(rk.sample(twenty, layers, ess=400, vectorized=True), "twenty.html")
fifteen = twenty.replace(parameters=parameters | dict.fromkeys(names[15:], 1550))
crowded = rk.Study(fifteen, None).run(layers, 20, progress=False)
rk.widgets.explore(fifteen, crowded)
"""
COMPLEX = """
def waves(p):
    return p["a"] * np.exp(1j * p["k"] * np.outer(np.arange(12), x))
rk.widgets.explore(rk.Problem({"a": (0, 2), "k": (0, 1)}, waves({"a": 1, "k": 0.6}), rk.Gaussian(0.1), x=x), waves)
"""
SEVERAL = """
def film(p):
    return {"R": np.exp(-p["decay"] ** 2 * x), "rho": np.exp(1j * (p["turn"] + x))}
def seen(f, p):
    return p["scale"] * f["R"]
def angle(f, p):
    return np.degrees(np.angle(f["rho"])) % 360
true = film({"decay": 1.5, "turn": -0.4})
datasets = {
    "R": rk.Dataset(true["R"] + np.random.default_rng(0).normal(0, 0.02, 21), x=x, y_label="reflectance"),
    "R, second lamp": rk.Dataset(true["R"], rk.Gaussian(0.02), x=x, observe=seen, parameters={"scale": (0.5, 2)}),
    "delta": rk.Dataset(angle(true, {}), rk.Gaussian(5), x=x, observe=angle, period=360, y_label="Δ (°)"),
}
several = rk.Problem({"decay": (-1, 3), "turn": rk.Parameter(0, 2 * np.pi, periodic=True)}, datasets)
together = rk.Study(several, None).run(film, 60, progress=False)
rk.widgets.explore(several, together)
"""
CELLS = {
    "setup": SETUP,
    "figure": "rk.plot.corner(post)",
    "displays": "display(problem, study, post)",
    "explore": "explorer = rk.widgets.explore(problem, study); explorer",
    "what_if": "rk.widgets.what_if(study)",
    "monitor": "rk.widgets.monitor(rk.Study(problem, 'line.jsonl'), gated, 60)",
    "broken": "rk.widgets.monitor(rk.Study(problem, 'broken.jsonl'), broken, 60)",
    "rerun": "slow = rk.widgets.monitor(rk.Study(problem, None), endless, 60); slows.append(slow); slow.start()",
    "sharp": SHARP,
    "explore_15": CROWDED,
    "what_if_15": "rk.widgets.what_if(crowded)",
    "monitor_15": "rk.widgets.monitor(crowded, layers, 60)",
    "explore_complex": COMPLEX,
    "explore_sets": SEVERAL,
    "what_if_sets": "rk.widgets.what_if(together)",
    "monitor_sets": "rk.widgets.monitor(together, film, 60)",
}
PANELS = [name for name in CELLS if name not in ("setup", "figure", "displays", "rerun")]
LINKS = sorted(
    {
        link
        for path in ROOT.glob("notebooks/*.ipynb")
        for cell in nbformat.read(path, 4).cells
        if cell.cell_type == "markdown"
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", cell.source)
    }
)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The notebooks' folder, in a copy of the project's lessons and docs."""
    root = tmp_path_factory.mktemp("lab")
    shutil.copytree(ROOT / "docs", root / "docs")
    shutil.copy(ROOT / "README.md", root)
    (root / "notebooks").mkdir()
    for path in ROOT.glob("notebooks/*.ipynb"):
        shutil.copy(path, root / "notebooks")
    return root / "notebooks"


@pytest.fixture(scope="module")
def address(folder):
    """Of the notebook, on a server that the README's command starts, and that keeps all its state in `folder`."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS.values()])
    notebook.cells.append(nbformat.v4.new_markdown_cell(" ".join(f"[{link}]({link})" for link in LINKS)))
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
        *re.search(r"-m jupyterlab (.*)", (ROOT / "README.md").read_text())[1].split(),
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=folder.parent,
            env=os.environ | homes | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(folder / "ipython")},
            stdout=log,
            stderr=log,
        )

    def announced():
        assert server.poll() is None, (folder / "server.log").read_text()
        return "".join(path.read_text() for path in folder.glob("runtime/jpserver-*.json")).rpartition("}")[0]

    try:
        facts = json.loads(until(announced) + "}")
        path = (folder / "panels.ipynb").relative_to(facts["root_dir"]).as_posix()
        yield f"http://127.0.0.1:{facts['port']}/lab/tree/{path}?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


@pytest.fixture(scope="module")
def page(address):
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_context(viewport={"width": 1280, "height": 720}).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        command(page, "notebook:run-all-cells")
        assert page.locator(".jp-RenderedText[data-mime-type$=stderr]").all_inner_texts() == []
        expect(page.locator(".rk-panel")).to_have_count(len(PANELS))
        yield page
        browser.close()


def command(page, name):
    page.evaluate("name => window.jupyterapp.commands.execute(name).then(() => null)", name)


def in_kernel(page, expression):
    """Its value, which is evaluated after all that the page has sent so far."""
    script = """async expression => {
        const kernel = window.jupyterapp.shell.currentWidget.sessionContext.session.kernel;
        const request = {code: "", user_expressions: {value: `repr(${expression})`}};
        return (await kernel.requestExecute(request).done).content.user_expressions.value;
    }"""
    answer = page.evaluate(script, expression)
    assert answer["status"] == "ok", answer
    return literal_eval(literal_eval(answer["data"]["text/plain"]))


def cell(page, name):
    return page.locator(".jp-CodeCell").nth(list(CELLS).index(name))


def output(page, name):
    return cell(page, name).locator(".rk-panel" if name in PANELS else ".jp-OutputArea")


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
    expect(cell(page, "explore").locator("img:visible")).to_have_count(1)  # not the still one beside the live one
    for index in range(3):
        before = panel.locator("img").get_attribute("src")
        track = panel.locator(".noUi-target").nth(index)
        track.locator(".noUi-handle").drag_to(track, target_position={"x": 200, "y": 2})
        expect(panel.locator("img")).not_to_have_attribute("src", before)
    expect(panel).not_to_contain_text("residual 1 σ²")
    press(panel, "MAP")
    expect(panel).to_contain_text("residual 1 σ²")  # as it must be at the best unknown sigma


def test_values_are_exact_after_the_round_trip(page):
    panel = output(page, "sharp")
    a, _, wavelength = panel.locator("input[type=text]").all()
    press(panel, "MAP")
    expect(a).to_have_value(re.compile(r"2\.34"))
    expect(a).to_be_enabled()
    assert in_kernel(page, "exact.values") == in_kernel(page, "exact.posterior.map")
    assert in_kernel(page, "exact.values['c']") == pytest.approx(0.527, abs=1e-4)
    calls = in_kernel(page, "exact.calls")
    assert calls == in_kernel(page, "exact.posterior.calls") + 2  # the first picture and this one: no echo

    wavelength.fill("1550.12")
    wavelength.press("Enter")
    expect(panel).to_contain_text("'wavelength': 1550.12}")
    expect(wavelength).to_have_value("1550.12")
    panel.locator("select").first.select_option("sliders span the posterior")
    until(lambda: in_kernel(page, "exact.sliders['a'].span.span") < 0.02)
    expect(panel.locator(".noUi-handle").first).not_to_have_attribute("aria-valuenow", "2.0")
    assert in_kernel(page, "exact.values['wavelength']") == 1550.12
    assert in_kernel(page, "exact.calls") == calls + 1

    before = in_kernel(page, "exact.values['a']")
    panel.locator(".noUi-handle").first.press("ArrowRight")
    assert 0 < until(lambda: in_kernel(page, "exact.values['a']") - before) < 0.02 * 0.0013  # the sd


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


def test_running_a_cell_again_stops_its_study_in_memory(page):
    assert in_kernel(page, "slow.state") == "running"  # whatever the other panels have done
    cell(page, "rerun").locator(".jp-InputPrompt").click()
    command(page, "notebook:run-cell")
    assert in_kernel(page, "[each.state for each in slows]") == ["stopping", "running"]


def test_what_if_changes_the_result(page):
    panel = output(page, "what_if")
    before = panel.locator("img").get_attribute("src")
    panel.get_by_placeholder("indices").fill("99")
    press(panel, "Apply")
    expect(panel.locator("b").first).to_contain_text("cannot mask")
    panel.get_by_placeholder("indices").fill("0-12")
    panel.locator("select").first.select_option("Student-t")
    press(panel, "Apply")
    expect(panel).to_contain_text("sd ratio")
    expect(panel).not_to_contain_text("cannot mask")
    expect(panel.locator("img")).not_to_have_attribute("src", before)
    assert float(panel.locator("tbody tr").first.locator("td").last.inner_text()) > 2


def test_a_failing_model_shows_its_error(page):
    panel = output(page, "broken")
    press(panel, "Start")
    expect(panel).to_contain_text("Failed:")
    expect(panel.locator("b").first).to_contain_text(f"NameError: {LABEL}")


@pytest.mark.parametrize("name", PANELS)
def test_a_panel_fits_the_window_with_its_labels_whole(page, name):
    panel = output(page, name)
    panel.evaluate("panel => panel.scrollIntoView()")
    keep(page, name)
    picture = panel.locator("img")
    expect(picture).to_be_in_viewport(ratio=0.99)
    assert picture.evaluate("image => image.width / image.naturalWidth") > 0.9
    cut = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.textContent)"
    assert panel.locator(".rk-label, input[type=text]").evaluate_all(cut) == []
    if name.startswith(("explore", "what_if")):
        panel.locator("input:visible").last.scroll_into_view_if_needed()
        expect(picture).to_be_in_viewport(ratio=0.99)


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


def test_the_report_on_a4_holds_every_number_of_its_tables(page, folder):
    report = page.context.new_page()
    report.goto((folder / "twenty.html").as_uri())
    words = " ".join(report.locator("td").all_inner_texts()).split()
    path = Path(os.environ.get("RECON_KIT_SCREENSHOTS", folder)) / "report.pdf"
    report.pdf(path=path, format="A4")
    report.emulate_media(media="print")
    report.set_viewport_size({"width": 680, "height": 1000})  # the 180 mm between the margins
    assert report.evaluate("document.documentElement.scrollWidth") <= 680  # or the print would be shrunk or cut
    report.close()
    numbers = Counter(word for word in words if re.fullmatch(r"-?\d[-+\d.e]*", word))
    printed = Counter(" ".join(sheet.extract_text() for sheet in pypdf.PdfReader(path).pages).split())
    assert numbers.total() > 20 * 7 + 210  # the estimates and the correlations
    assert not numbers - printed


def test_the_lessons_links_open_under_the_readmes_command(page):
    links = page.locator(".jp-MarkdownCell a")
    expect(links).to_have_count(len(LINKS))
    for link, name in zip(links.all(), LINKS):
        expect(link).to_have_attribute("href", re.compile("/files/"), timeout=10_000)
        assert page.request.get(link.evaluate("link => link.href")).ok, name
    manual = next(name for name in LINKS if name.endswith(".md"))
    links.get_by_text(manual).click()
    expect(page.locator(".lm-DockPanel-tabBar .lm-mod-current")).to_have_text(Path(manual).name)
    command(page, "application:close")


def test_a_saved_notebook_reopens_with_each_panels_last_picture(page):
    """The last test, as it ends the kernel."""
    panel = output(page, "explore")
    box = panel.locator("input[type=text]").nth(1)
    box.fill("4.321")
    box.press("Enter")
    expect(panel).to_contain_text(": 4.321}")
    headline = in_kernel(page, "explorer.card.headline")
    picture = in_kernel(page, "base64.b64encode(explorer.image.value).decode()")
    expect(cell(page, "explore").locator(".rk-still")).to_contain_text(headline)
    command(page, "docmanager:save")
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    expect(page.get_by_text("Error displaying widget")).to_have_count(len(PANELS))
    expect(page.get_by_text("Error displaying widget").locator("visible=true")).to_have_count(0)
    expect(page.locator(".rk-still img:visible")).to_have_count(len(PANELS))
    still = cell(page, "explore").locator(".rk-still")
    expect(still.locator("img")).to_have_attribute("src", f"data:image/png;base64,{picture}")
    still.scroll_into_view_if_needed()
    keep(page, "reopened")
