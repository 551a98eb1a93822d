"""True sizes, marked chains and accounts, on made-up reports."""

import itertools
import json
import re
import subprocess
from dataclasses import replace

import pytest

from leakcheck import Report
from leakcheck.reports.baseline import CYCLES, HOST, Baseline, Entry, could_show
from leakcheck.reports.json_format import from_dict, to_dict
from leakcheck.reports.merge import Merger, merge
from leakcheck.reports.model import Rate, ReportData, Share
from leakcheck.reports.render.numbers import format_amount
from leakcheck.reports.render.text import headline, render_finding
from support.reports import (
    ACCOUNT,
    HOSTILE,
    KERNELS,
    MIB,
    PREDICTIONS,
    REGISTRY,
    RUN,
    finding,
    with_text_in_a_run,
)

TENSOR = finding("m.KEPT", count=1, nbytes=20, objects=(("tensor", 1),), devices=(("CPU:0", 20),))


@pytest.mark.parametrize(
    ("fields", "amount", "in_headline"),
    [
        ({}, "20 B", "20 B on CPU:0"),
        ({"retained": 300}, "20 B", "20 B on CPU:0"),
        ({"retained": 62 * MIB}, "62.0 MiB retained", "20 B on CPU:0, 62.0 MiB retained"),
        (
            {"retained": MIB, "is_estimate": True},
            "about 1.0 MiB retained",
            "20 B on CPU:0, about 1.0 MiB retained",
        ),
        ({"is_estimate": True}, "size unknown", "size unknown"),
    ],
)
def test_a_size_is_shown_as_what_it_is(fields, amount, in_headline):
    one = replace(TENSOR, **fields)
    assert format_amount(one) == f"1 tensor, {amount}"
    assert headline(ReportData("t", (one,))) == f"t left 1 tensor alive ({in_headline})"


def test_headlines_of_host_memory_and_cycles():
    per_call = {"nbytes": 2048, "rate": Rate("call", 0, 2048)}
    arrays = finding("m.KEPT", count=3, objects=(("array", 3),), **per_call)
    assert headline(ReportData("t", (arrays, replace(KERNELS, **per_call)))) == (
        "t left 3 arrays alive (2.0 KiB a call) and grew <kernel cache> by 2.0 KiB a call"
    )
    cycle = ReportData("t", (replace(TENSOR, kind="cycle"),))
    assert headline(cycle) == "t left 1 tensor in a reference cycle (20 B on CPU:0)"


def test_a_chain_marks_what_grew_and_shares_its_start_with_its_branches():
    lines = render_finding(replace(PREDICTIONS, process="worker 2")).splitlines()
    assert lines[:6] == [
        f"leak {PREDICTIONS.fingerprint} in worker 2: 295 arrays, 590.0 MiB retained",
        "  train.CALLBACK             Evaluate",
        "    .predictions             list of 295  <- grows by 7 a second",
        "      [294]                  dict",
        "        ['logits']           ndarray float32[512,1024]",
        "        ['image']            bytes",
    ]
    assert "  Also held by plots.LAST[0]" in lines
    assert lines[-1] == "  From t.py::test_a (500.0 MiB), t.py::test_b (90.0 MiB)"
    drawing = Report("s", (PREDICTIONS,)).to_dot()
    assert sorted(re.findall(r"n0_(\d) -> n0_(\d)", drawing)) == [
        ("0", "1"),
        ("1", "2"),
        ("2", "3"),
        ("2", "4"),
    ]
    assert re.findall(r"(n0_\d)\[.*penwidth", drawing) == ["n0_1"]


def test_the_mark_survives_in_the_middle_of_a_long_chain():
    deep = finding("deep", chain=[(f".a{n}", "list") for n in range(100)], grows_at=50, length=9)
    assert "list of 9" in Report("s", (deep,)).to_dot()


def test_a_run_opens_with_its_account():
    assert str(Report.of(RUN)).splitlines()[:6] == [
        "train.py grew from 252.0 MiB to 972.0 MiB in 41 s, with a peak of 990.0 MiB. "
        "It was still growing by 14.0 MiB a second. At this rate the memory runs out in 26 min.",
        "",
        f"   590.0 MiB  train.CALLBACK.predictions ({PREDICTIONS.fingerprint})",
        f"    90.0 MiB  <kernel cache> ({KERNELS.fingerprint})",
        "    25.0 MiB  freed heap. The allocator keeps it for reuse.",
        "    15.0 MiB  not explained",
    ]


def test_only_an_explained_and_finished_run_is_clean(monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)  # without drawings, no program is started
    clean = Report("s", accounts=(ACCOUNT,))
    unexplained = replace(clean, accounts=(replace(ACCOUNT, shares=(Share("", "unexplained", 720 * MIB),)),))
    killed = replace(clean, is_partial=True, running=("t.py::test_b",))
    for report in (clean, unexplained, killed, replace(clean, findings=(REGISTRY,))):
        assert ("no leak" in str(report)) == (report is clean)
        assert ("verdict good" in report.to_html(drawings=False)) == (report is clean)
    assert str(unexplained).startswith("s gained 720.0 MiB that is not explained.")
    assert "had not ended when this report was written. It was running t.py::test_b." in str(killed)


def test_users_text_stays_text_and_survives_saving():
    report = Report.of(with_text_in_a_run(HOSTILE))
    assert str(report).replace("\n", "").isprintable()
    tags = [
        re.findall(r"<\w+", Report.of(r).to_html(drawings=False)) for r in (report, with_text_in_a_run("a"))
    ]
    assert tags[0] == tags[1]
    assert Report.of(from_dict(json.loads(json.dumps(report.to_dict())))) == report


def test_a_container_counts_once_in_a_process_and_adds_up_over_processes():
    def grown(retained, length, **fields):
        return ReportData("t", (replace(PREDICTIONS, retained=retained, length=length, **fields),))

    merger = Merger()
    for report, source in [(grown(10, 1), "gw0"), (grown(30, 3), "gw0"), (grown(5, 2), "gw1")]:
        merger.add(report, source)
    assert [(f.retained, f.length) for f in merger.result("s").findings] == [(35, 5)]

    shards = [
        RUN,
        replace(RUN, accounts=(replace(ACCOUNT, seconds=3),), is_partial=True),
        grown(7, 1, process="w"),
    ]
    (merged,) = {merge(order, "all") for order in itertools.permutations(shards)}
    assert [(f.process, f.retained) for f in merged.findings if f.kind == "leak"] == [
        ("", 1180 * MIB),
        ("w", 7),
    ]
    assert (len(merged.accounts), merged.is_partial, merged.command) == (2, True, RUN.command)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (("findings", 1, "grows_at"), 4, "an index into a chain of 4, not 4"),
        (("findings", 1, "retained"), -1, "zero or more"),
        (("accounts", 0, "levels"), [1], "accounts[0].levels must have one level"),
        (("accounts", 0, "labels"), ["a"], "accounts[0].labels must have one label"),
        (("accounts", 0, "shares", 1, "levels"), [1], "shares[1].levels must have one level"),
        (("accounts", 0, "shares", 1, "nbytes"), -5, "zero or more"),
    ],
)
def test_damaged_sizes_and_accounts_are_refused(place, value, cause):
    data = parent = to_dict(RUN)
    for step in place[:-1]:
        parent = parent[step]
    parent[place[-1]] = value
    with pytest.raises(ValueError, match=re.escape(cause)):
        from_dict(data)


def test_only_cycles_need_version_2(tmp_path):
    reports = [
        RUN,
        replace(RUN, fail_on=frozenset({"cycle"})),
        ReportData("t", excused=(replace(TENSOR, kind="cycle"),)),
    ]
    assert [to_dict(report)["version"] for report in reports] == [1, 2, 2]
    assert [from_dict(to_dict(report)) for report in reports] == reports
    for kind, version in (("leak", 1), ("cycle", 2)):
        baseline = Baseline({"0123abcd": Entry("0123abcd", kind, "m.KEPT", (), host=kind == "leak")})
        baseline.save(path := tmp_path / "leaks.json")
        assert (json.loads(path.read_text())["version"], Baseline.load(path)) == (version, baseline)


def test_a_baseline_holds_a_native_cause_to_its_tests_and_to_checks_that_could_see_it():
    entry = Entry(KERNELS.fingerprint, "growth", KERNELS.holder, ("t.py::a",))
    baseline = Baseline({entry.fingerprint: entry})
    assert [baseline.excuses(KERNELS, test) for test in ("t.py::a", "t.py::b")] == [True, False]
    arrays, cycle = Entry("0", "leak", "m.KEPT", (), host=True), Entry("0", "cycle", "m.Node", ())
    for one, needed in ((entry, HOST), (arrays, HOST), (cycle, CYCLES)):
        assert [seen for seen in ("CPU:0", HOST, CYCLES) if could_show(one, frozenset({seen}))] == [needed]
