"""The README's example, as a reader would run it."""

import re
from pathlib import Path

README = Path(__file__).resolve().parents[1] / "README.md"


def test_the_example_finds_its_truth_and_resumes(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    first, again = {}, {}
    exec(code, first)
    exec(code, again)
    post = again["post"]
    assert post.converged
    assert post.calls == first["post"].calls < 40
    for name, truth in {"a": 2, "tau": 3, "sigma": 0.03}.items():
        assert abs(post[name].mean() - truth) < 3 * post[name].std()
    assert (tmp_path / "decay.png").stat().st_size > 10_000
