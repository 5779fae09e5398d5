import re
from pathlib import Path

import pytest

import hepatree
from hepatree.learning import methods
from hepatree.learning.methods import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), ROOT / "src/hepatree/models/README.md"]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_api_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(snippets("api.md")[0], {})
    assert (tmp_path / "out/vessels.nii.gz").exists()
    assert (tmp_path / "audit/report.html").exists()


@pytest.mark.usefixtures("tiny")
def test_the_example_term_trains(data, tmp_path, monkeypatch):
    term, row = snippets("methods.md")
    names = dict(vars(methods))
    exec(term, names)
    monkeypatch.setitem(METHODS, "entropy", eval(f"{{{row}}}", names)["entropy"])
    hepatree.train(data / "clean", tmp_path, unlabelled=data / "noisy", method="entropy", steps=2)
    assert (tmp_path / "curves.csv").read_text().startswith("step,seconds,supervised,entropy")


def test_every_method_is_documented():
    page = (ROOT / "docs/methods.md").read_text(encoding="utf-8")
    assert [name for name in METHODS if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
