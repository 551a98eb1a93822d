"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


def run_example(code, python, write):
    if re.search(r"^\s*def test_", code, re.M):
        path = write("test_example.py", code)
        options = ["-p", "no:hypothesispytest", "-W", "error::leakcheck.NotMeasuredWarning"]
        return python("-m", "pytest", *options, path, cwd=path.parent)
    strict = "import leakcheck, warnings; warnings.simplefilter('error', leakcheck.NotMeasuredWarning)"
    path = write("example.py", f"{strict}\n{code}")
    return python(path, cwd=path.parent)


@pytest.mark.parametrize("name", BLOCKS)
def test_example(name, python, write):
    done = run_example(BLOCKS[name], python, write)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("start", ["if True:", "def test_it():"])
def test_an_example_that_measures_nothing_fails(start, python, write):
    code = (
        f"import gc, leakcheck, tensorflow\n{start}\n    with leakcheck.assert_no_new_tensors(): gc.freeze()"
    )
    done = run_example(code, python, write)
    assert done.returncode == 1
    assert "NotMeasuredWarning" in done.stdout + done.stderr


def without_figures(text):
    """Sizes, counts and times differ from run to run."""
    return " ".join(re.sub(r"\b\d[\d.,]*( ([KMG]i)?B| (s|min|h|days)\b)?", "N", text).split())


@pytest.mark.parametrize(
    "page", ["my-tests-leak.md", pytest.param("my-program-runs-out-of-memory.md", marks=pytest.mark.slow)]
)
def test_walkthrough(page, python, tmp_path):
    """Write its files, apply its fix and run its commands. The first fails, and the second passes."""
    statuses = []
    for kind, first, rest in re.findall(
        r"^```(\w+)\n[#$] (.*?)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.M | re.S
    ):
        if kind == "py":
            (tmp_path / first).write_text(rest)
        elif kind == "diff":
            old, new = ("".join(re.findall(rf"^[{sign}](.*\n)", rest, re.M)) for sign in "-+")
            (tmp_path / first).write_text((tmp_path / first).read_text().replace(old, new))
        else:
            done = python("-m", *first.split(), cwd=tmp_path)
            statuses.append(done.returncode)
            for line in rest.splitlines():
                assert without_figures(line.rstrip(".")) in without_figures(done.stdout), done.stdout
    assert statuses == [1, 0]


def test_the_readme_shows_what_the_demo_prints(python):
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text("utf-8"), re.S)[1]
    assert python(ROOT / "examples/demo.py").stdout.startswith(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
