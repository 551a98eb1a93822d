import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from leakcheck import Report
from support.reports import FULL, HISTORY, finding, with_text

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def drawn(report, folder):
    """Return the lines of text in the picture, top to bottom."""
    root = ElementTree.parse(report.save_graph(folder / "a.svg")).getroot()
    texts = sorted(root.iter("{http://www.w3.org/2000/svg}text"), key=lambda text: float(text.get("y")))
    return [text.text.strip() for text in texts]


@needs_graphviz
def test_a_chain_runs_from_root_to_tensor_with_edges_shape_and_size(tmp_path):
    assert drawn(Report("s", (HISTORY,)), tmp_path) == [
        f"leak {HISTORY.fingerprint}",
        "trainer.HISTORY",
        "list",
        "[2]",
        "dict",
        "['loss']",
        "EagerTensor float32[64,64] on GPU:0",
        "3 tensors, 48.0 KiB in all",
        "+1 object, 16.0 KiB per step",
    ]


@needs_graphviz
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('"]; x -> y [label="', None),
        ("<b>&lt; &x; & {a|b}</b>", None),
        ("\\N \\G \\l \\", None),
        ("a\nb\x1b[31m\x00\ud800é", r"a\nb\x1b[31m\x00\ud800é"),
    ],
)
def test_users_text_stays_text(tmp_path, text, shown):
    shown = shown or text
    assert drawn(Report.of(with_text(text)), tmp_path) == ["leak 0badc0de", *[shown] * 4, f"1 {shown}, 4 B"]


@needs_graphviz
def test_a_huge_report_gives_a_bounded_picture(tmp_path):
    deep = finding("deep", chain=[("x" * 100_000, "list")] * 1000, nbytes=100)
    many = [finding(f"m.G{i}", chain=[(f"m.G{i}", "list"), (".edge", "Tensor")]) for i in range(100)]
    lines = drawn(Report("s", (*many, deep)), tmp_path)
    assert {"976 more steps", "and 77 more findings"} <= set(lines)
    assert lines.count(".edge") == 23
    assert max(map(len, lines)) <= 64


@needs_graphviz
def test_a_clean_report_and_a_finding_without_a_chain_are_drawn(tmp_path):
    assert drawn(Report("test_x"), tmp_path) == ["test_x: no findings"]
    assert drawn(Report("s", (finding("GPU:0", "growth", nbytes=2048),)), tmp_path)[1:] == [
        "GPU:0",
        "2.0 KiB",
    ]


@needs_graphviz
def test_png(tmp_path):
    assert Report.of(FULL).save_graph(tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


def test_the_same_report_gives_the_same_dot(tmp_path):
    assert Report.of(FULL).save_graph(tmp_path / "a.dot").read_text() == Report.of(FULL).to_dot()


def test_without_graphviz_dot_is_written_with_the_way_to_a_picture(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.warns(UserWarning, match=r"install Graphviz.*`dot -Tsvg .*a\.svg\.dot -o .*a\.svg` draws it"):
        written = Report.of(FULL).save_graph(tmp_path / "a.svg")
    assert list(tmp_path.iterdir()) == [written]
    assert "trainer.HISTORY" in written.read_text()
    assert "install Graphviz" in Report.of(FULL).to_html()


def test_another_ending_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"end the name in \.svg, \.png or \.dot"):
        Report.of(FULL).save_graph(tmp_path / "a.jpg")


def test_objgraph_is_imported_only_to_draw():
    code = "import sys, leakcheck; str(leakcheck.Report('s')); print('objgraph' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
