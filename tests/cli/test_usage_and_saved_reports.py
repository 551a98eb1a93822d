"""What the command does without TensorFlow: usage, saved reports and output."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from leakcheck import Report
from leakcheck.cli import main
from leakcheck.cli.arguments import parse_arguments
from leakcheck.reports.model import Account
from support.reports import FULL, HISTORY, HOSTILE, REGISTRY, TRIALS, finding, with_text


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.py", "test_a.py", "a.ipynb", "notes.txt"):
        (tmp_path / name).touch()
    Report("shard 1", (HISTORY,)).save_json("1.json")
    Report("shard 2", (replace(HISTORY, tests=("test_other",)), TRIALS)).save_json("2.json")
    Report("shard 3", (REGISTRY,)).save_json("clean.json")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "kind", "target", "rest", "html"),
    [
        ("", "tests", ".", "", None),
        ("--html=a", "tests", ".", "", "a"),
        (". -m slow --html a -x", "tests", ".", "-m slow -x", "a"),
        (". -- --html a", "tests", ".", "--html a", None),
        ("test_a.py", "tests", "test_a.py", "", None),
        ("train.py::test_b[a:b]", "tests", "train.py::test_b[a:b]", "", None),
        ("--as tests train.py", "tests", "train.py", "", None),
        ("--html a train.py --html b -h -- -m", "script", "train.py", "--html b -h -- -m", "a"),
        ("--creation-sites --as script test_a.py", "script", "test_a.py", "", None),
        ("-m pkg.train -m 3", "module", "pkg.train", "-m 3", None),
        ("pkg.mod:Class.step --html a", "function", "pkg.mod:Class.step", "", "a"),
        ("[12].json --html a clean.json", "reports", "[12].json", "1.json 2.json clean.json", "a"),
    ],
)
def test_targets(line, kind, target, rest, html):
    arguments = parse_arguments(line.split())
    assert (arguments.kind, arguments.target) == (kind, target)
    assert (arguments.rest, arguments.html) == (rest.split(), html)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train.py", "'train.py' is not a command"),
        ("report missing.py", "there is no file or folder 'missing.py'"),
        ("report pkg.train", "For a module use `-m pkg.train`"),
        ("report a.ipynb", "is a notebook"),
        ("report notes.txt", "say what it is with --as"),
        ("report -m", "-m needs the name of a module"),
        ("report --json", "expected one argument"),
        ("report --htlm a .", "Did you mean --html?"),
        ("report -k word .", "Options for pytest or a program go after the target"),
        ("report --repeat many a:b", "'many' is not a whole number"),
        ("report --repeat 9 train.py", "--repeat needs a module:function target"),
        ("report a:b extra", "a function takes no arguments"),
        ("report --fail-on leaks 1.json", "Did you mean 'leak'?"),
        ("report --devices cuda train.py", 'calls a CUDA device "GPU"'),
        ("report --baseline 1.json 2.json", "1.json: is not a leakcheck baseline"),
        ("report --graph a.jpg train.py", "end the name in .svg, .png or .dot"),
        ("report --html train.py", "that is Python source"),
        ("report --html . train.py", "that is a folder"),
        ("report --json notes.txt/a train.py", "notes.txt is not a folder"),
        ("report --json a --html a train.py", "already uses that file"),
        ("report --html 1.json 1.json", "already uses that file"),
        ("report 1.json missing.json", "missing.json: cannot be read"),
        ("report --as reports notes.txt", "notes.txt: is empty"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(capsys, line, message):
    assert main(line.split()) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("leakcheck: error: ") and output.err.count("\n") == 1
    assert message in output.err


def test_help_and_version(capsys):
    assert (main(["--help"]), main(["--version"]), main([])) == (0, 0, 2)
    with pytest.raises(SystemExit, match="0"):
        main(["report", "--help"])
    assert "3 the target itself failed" in capsys.readouterr().out


def test_shards_merge_into_every_output_without_tensorflow(folder):
    code = (
        "import sys, leakcheck.cli as c; code = c.main(); assert 'tensorflow' not in sys.modules; print(code)"
    )
    outputs = ["--json", "out/all.json", "--html", "all.html", "--graph", "all.dot"]
    command = [sys.executable, "-c", code, "report", "1.json", "2.json", "./1.json", *outputs]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.endswith("\n1\n"), result.stderr
    assert "\x1b" not in result.stdout and "\r" not in result.stderr
    merged = {finding.holder: finding for finding in Report.load("out/all.json").findings}
    assert (merged["trainer.HISTORY"].count, merged["tuner.TRIALS"].count) == (6, 12)
    assert "test_other" in merged["trainer.HISTORY"].tests
    assert all("tuner.TRIALS" in (folder / name).read_text() for name in ("all.html", "all.dot"))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("clean.json", 0),
        ("clean.json --fail-on library", 1),
        ("1.json", 1),
        ("1.json --fail-on none", 0),
        ("1.json --ignore trainer.*", 0),
        ("2.json --ignore trainer.*", 1),
        (f"2.json --ignore {HISTORY.fingerprint} --baseline baseline", 0),
    ],
)
def test_the_exit_code_follows_the_findings_that_fail(folder, line, code):
    baseline = {
        "format": "leakcheck-baseline",
        "version": 1,
        "entries": [{"fingerprint": TRIALS.fingerprint}],
    }
    (folder / "baseline").write_text(json.dumps(baseline))
    assert main(["report", *line.split()]) == code


def test_a_truncated_report_is_refused_and_old_output_is_kept(folder, capsys):
    (folder / "2.json").write_text((folder / "2.json").read_text()[:500])
    assert main(["report", "1.json", "2.json", "--json", "clean.json"]) == 2
    assert "2.json: is truncated" in capsys.readouterr().err
    assert Report.load("clean.json").subject == "shard 3"


def test_without_graphviz_it_says_how_to_get_a_picture(folder, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    assert main(["report", "1.json", "--graph", "a.png"]) == 1
    assert "install Graphviz" in capsys.readouterr().err
    assert (folder / "a.png.dot").exists()


def test_text_that_the_terminal_cannot_encode_is_spelt_out():
    Report.of(with_text(HOSTILE)).save_json("odd.json")
    command = [sys.executable, "-m", "leakcheck", "report", "odd.json"]
    result = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (1, b"")
    assert rb"\x1b[31m\x00\ud800\xe9" in result.stdout


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("no_color", "colored"), [("", True), ("1", False)])
def test_a_terminal_gets_progress_and_colour_unless_no_color_is_set(no_color, colored):
    Report.of(FULL).save_json("full.json")
    reader, writer = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    command = [sys.executable, "-m", "leakcheck", "report", "full.json", "1.json"]
    shown = b""
    with (
        subprocess.Popen(command, stdout=writer, stderr=writer, env=environment),
        open(reader, "rb", 0) as screen,
    ):
        os.close(writer)
        with contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    assert b"\rleakcheck: reading report 2 of 2" in shown
    assert (b"\x1b[" in shown) == colored


@pytest.mark.parametrize(("no_color", "colored"), [("", True), ("1", False)])
def test_force_color_colours_a_pipe(monkeypatch, capsys, no_color, colored):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("NO_COLOR", no_color)
    main(["report", "1.json"])
    assert ("\x1b[" in capsys.readouterr().out) == colored


def test_a_closed_pipe_costs_neither_the_files_nor_the_exit_code(folder):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "leakcheck", "report", "1.json", "--json", "out.json"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "leakcheck: wrote out.json\n")


@pytest.mark.parametrize(
    ("holder", "tests", "code"),
    [
        ("<native EagerTensor>", ("a.py::old",), 0),
        ("<native EagerTensor>", ("a.py::new", "a.py::old"), 1),
        ("<native EagerTensor>", (), 1),
        ("app.KEPT", ("a.py::new",), 0),
    ],
)
def test_a_baseline_excuses_a_nameless_holder_only_in_its_own_tests(folder, holder, tests, code):
    leak = finding(holder, count=1, tests=tests)
    Report("train.py", (leak,)).save_json("3.json")
    entries = [{"fingerprint": leak.fingerprint, "tests": ["a.py::old"]}]
    (folder / "baseline").write_text(
        json.dumps({"format": "leakcheck-baseline", "version": 1, "entries": entries})
    )
    assert main(["report", "3.json", "--baseline", "baseline"]) == code


def test_a_merged_page_does_not_call_a_script_a_test(folder):
    Report("train.py", (finding("app.KEPT", count=1),)).save_json("3.json")
    main(["report", "1.json", "3.json", "--html", "a.html"])
    page = (folder / "a.html").read_text()
    assert "<h3>2 tests</h3>" in page and "<h3>From</h3>" in page and "1 test<" not in page


def test_merged_accounts_are_named_after_their_files(folder, capsys):
    for name, process in (("3.json", ""), ("4.json", "gw0")):
        Report("tests", accounts=(Account(2**30, 2**31, 2**31, "test", process),)).save_json(name)
    main(["report", "3.json", "4.json"])
    printed = capsys.readouterr().out
    assert "tests in 3.json gained" in printed and "gw0 in 4.json gained" in printed


def test_a_baseline_excuses_no_peak(folder):
    peak = replace(finding("<peak on CPU:0>", count=1), kind="peak")
    Report("shard", (peak,)).save_json("3.json")
    entries = [{"fingerprint": peak.fingerprint}]
    (folder / "baseline").write_text(
        json.dumps({"format": "leakcheck-baseline", "version": 1, "entries": entries})
    )
    assert main(["report", "3.json", "--baseline", "baseline"]) == 1


def test_a_shard_that_checked_nothing_is_not_measured():
    Report("idle", checked=0).save_json("idle.json")
    assert main(["report", "idle.json", "clean.json", "--json", "all.json"]) == 0
    for names, code in (("idle.json", 1), ("clean.json idle.json", 1), ("all.json", 1), ("clean.json", 0)):
        assert main(["report", *names.split(), "--fail-on", "unmeasured"]) == code


@pytest.mark.parametrize(
    "output", ["--json a", "--html a", "--graph a.dot", "--graph a.svg", "--graph a.png"]
)
def test_an_output_replaces_only_an_empty_file_or_its_own_kind(folder, capsys, output):
    command, path = ["report", "1.json", *output.split()], folder / output.split()[1]
    path.write_text(mine := "<html><svg>digraph {}</svg></html>")
    assert (main(command), path.read_text(), capsys.readouterr().out) == (2, mine, "")
    path.write_text("")
    assert (main(command), main(command)) == (1, 1)
