"""The report, parsed, against the closed-form posterior of a straight line."""

from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib import style
from PIL import Image

import recon_kit as rk

X = np.linspace(0, 1, 21)
LABEL = "<script>alert(1)</script> 50% $ and $ Å"


@pytest.fixture(scope="module")
def post():
    parameters = {"a": rk.Parameter(0, 5, unit=LABEL, label=LABEL), "b": (0, 5)}
    study = rk.Study(rk.Problem(parameters, 1 + 2 * X, rk.Gaussian(0.1), x=X), None, seed=7)
    post = study.run(lambda p: p["a"] + p["b"] * X, 40, progress=False).posterior()
    return post.derive(**{LABEL: lambda p: 1.0})


def parsed(post, folder):
    return BeautifulSoup(rk.report(post, folder / "new" / "r.html", title=LABEL).read_bytes(), "html.parser")


@pytest.fixture(scope="module")
def page(post, tmp_path_factory):
    return parsed(post, tmp_path_factory.mktemp("report"))


def table(page, section):
    rows = [[cell.text for cell in row("td")] for row in page.select(f"#{section} tbody tr")]
    return {name: cells for name, *cells in rows}


def test_the_numbers_are_those_of_the_closed_form(page):
    median, sd, _, interval, best, _ = table(page, "estimates")["b"]
    assert [float(median), float(sd), float(best)] == pytest.approx([2, 0.07208, 2], abs=0.005)
    assert [float(end) for end in interval.split(" to ")] == pytest.approx([1.859, 2.141], abs=0.012)
    assert float(table(page, "correlations")["a"][1]) == pytest.approx(-0.8554, abs=0.02)
    sd, surrogate, sampler, combined = (float(cell.split()[0]) for cell in table(page, "budget")["b"][:4])
    assert 0 < sampler < 0.02 * sd
    assert combined == pytest.approx(np.linalg.norm([sd, surrogate, sampler]), abs=0.0011)


def test_it_holds_verdict_checks_priors_seed_and_versions(page, post):
    assert "Converged after" in page.select_one("#verdict").text
    assert {name: row[2] for name, row in table(page, "checks").items()} == post.checks.verdict.to_dict()
    assert table(page, "priors")["b"] == ["0", "5", "", "flat"]
    assert "Simulator noise" in page.select_one("#budget").text
    facts = table(page, "provenance")
    assert (facts["seed"], facts["numpy"], facts["recon_kit"]) == (["7"], [np.__version__], [rk.__version__])


def test_it_is_self_contained_and_labels_stay_text(page):
    assert [tag["src"][:15] for tag in page.select("[src]")] == ["data:image/png;"] * 3
    assert not page.select("script, link, [href]")
    assert page.title.text == page.h1.text == table(page, "estimates")[f"a: {LABEL}"][-1] == LABEL


def added(f, c):
    return np.hypot(0.05, c["s"])


def test_it_spells_out_the_error_model_and_lists_modes_apart(tmp_path):
    noise = rk.Gaussian(added, {"s": (0.01, 0.1)}, correlation=0.01)
    problem = rk.Problem({"a": (-3, 3)}, 1.96 + 0 * X, noise, x=X, constraints=[lambda p: p["a"] < 2])
    with style.context("dark_background"):
        page = parsed(rk.sample(problem, lambda p: p["a"] ** 2 + 0 * X, ess=500, vectorized=True), tmp_path)
    assert "normal, with standard deviation added(f, s), and correlate by" in page.select_one("#priors").text
    assert [code.text for code in page("pre")] == [
        "def added(f, c):\n    return np.hypot(0.05, c['s'])",
        "lambda p: p['a'] < 2",
    ]
    medians = [float(body.tr("td")[1].text) for body in page.select("#estimates tbody")]
    assert sorted(medians) == pytest.approx([-1.4, 1.4], abs=0.002)
    picture = Image.open(BytesIO(b64decode(page.img["src"].partition(",")[2])))
    assert min(picture.convert("RGB").getpixel((0, 0))) > 250  # paper is white


def test_it_opens_with_a_failure(tmp_path):
    problem = rk.Problem({"a": (0, 5), "b": (0, 5)}, np.exp(1 + 2 * X), rk.Gaussian(0.1))
    study = rk.Study(problem, None).run(lambda p: np.exp(p["a"] + p["b"] * X), 4, progress=False)
    assert parsed(study.posterior(500), tmp_path).section.b.text.startswith("NOT CONVERGED")


def test_it_overwrites_no_journal(post, tmp_path):
    (journal := tmp_path / "runs.jsonl").write_text("runs")
    with pytest.raises(ValueError, match=r"must end in \.html"):
        rk.report(post, journal)
    assert journal.read_text() == "runs"
