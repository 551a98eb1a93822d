import dataclasses
import json
import pickle
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakcheck import Report
from leakcheck.reports.json_format import from_dict, to_dict
from leakcheck.reports.model import Chain, Finding, ReportData
from leakcheck.reports.render.plot import plot
from support.reports import FULL, HOSTILE, HOSTILE_SHOWN, with_text


@pytest.mark.parametrize("data", [FULL, with_text(HOSTILE), ReportData("")], ids=["full", "hostile", "empty"])
def test_a_report_survives_saving_and_pickling(tmp_path, data):
    report = Report.of(data)
    report.save_json(tmp_path / "a.json")
    assert Report.load(tmp_path / "a.json") == report
    assert pickle.loads(pickle.dumps(report)) == report
    assert all(type(finding.chain) is Chain for finding in Report.load(tmp_path / "a.json").findings)


def test_every_field_is_saved_and_documented():
    data = to_dict(FULL)
    assert {field.name for field in dataclasses.fields(ReportData)} <= set(data)
    assert {field.name for field in dataclasses.fields(Finding)} == set(data["findings"][0])
    manual = (Path(__file__).parents[2] / "docs" / "report-format.md").read_text()
    assert [key for key in re.findall(r'"(\w+)":', json.dumps(data)) if f"`{key}`" not in manual] == []
    assert from_dict(json.loads(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])).failed


def test_a_report_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Report.of(FULL).findings = ()


def test_a_windows_copy_reads_the_same(tmp_path):
    Report.of(FULL).save_json(tmp_path / "a.json")
    (tmp_path / "b.json").write_text((tmp_path / "a.json").read_text(), "utf-8-sig", newline="\r\n")
    assert Report.load(tmp_path / "b.json") == Report.of(FULL)


def test_unknown_keys_are_skipped_and_optional_ones_may_be_missing():
    data = {"format": "leakcheck-report", "version": 1, "subject": "s", "findings": [], "ci_job": 7}
    assert from_dict(data) == ReportData("s")


def changed(place, value):
    data = parent = to_dict(FULL)
    for step in place[:-1]:
        parent = parent[step]
    parent[place[-1]] = value
    return data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([1], 'is not a leakcheck report: it lacks "format": "leakcheck-report"'),
        ({"format": "coverage"}, "is not a leakcheck report: its \"format\" is 'coverage'"),
        (changed(["version"], 3), "is a newer report (version 3; this leakcheck reads up to 2): upgrade"),
        (changed(["version"], "1"), "has no valid \"version\": found '1'"),
        (changed(["findings"], None), "is not a valid report: `findings` is missing"),
        (changed(["findings", 1, "kind"], "Leak"), "'Leak' - at `$.findings[1].kind`"),
        (changed(["findings", 1, "fingerprint"], "\x1b"), "fingerprint must be letters and digits"),
        (changed(["findings", 1, "nbytes"], -1), "must be zero or more, not -1"),
        (changed(["findings", 1, "count"], True), "got `bool` - at `$.findings[1].count`"),
        (changed(["findings", 1, "rate", "count"], float("nan")), "got nan - at `$.findings[1].rate.count`"),
        (changed(["series", 0, "points", 1], [1, float("inf")]), "got inf - at `$.series[0].points[1][1]`"),
        (changed(["fail_on"], ["leaks"]), "fail_on has 'leaks', which is not a kind"),
        (
            changed(["findings", 1, "chain", 2, "edge"], []),
            "got `array` - at `$[2].edge` - at `$.findings[1].chain`",
        ),
        (changed(["series", 0, "points", 1], [1]), "$.series[0].points[1]"),
        (changed(["series", 0, "labels"], ["a"]), "series[0].labels must have one label for each point"),
    ],
)
def test_foreign_newer_and_damaged_reports_are_refused(tmp_path, data, cause):
    (tmp_path / "a.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match=rf"a\.json: .*{re.escape(cause)}"):
        Report.load(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["findings", 0, "hint"], None),
        (["findings", 1, "count"], 3.0),
        (["\ud800"], -1e999),
        (["version"], 1.0),
    ],
)
def test_what_other_tools_do_to_json_changes_nothing(place, value):
    assert from_dict(changed(place, value)) == FULL


def test_a_census_saved_without_the_key_is_still_a_census():
    data = {"format": "leakcheck-report", "version": 1, "subject": "this process", "findings": []}
    assert from_dict(data).is_census
    assert not from_dict({**data, "is_census": False}).is_census


def places(data, above=()):
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield (*above, key)
            yield from places(data[key], (*above, key))


NUMBERS = st.integers(-(2**64), 2**64) | st.floats() | st.sampled_from([0, 2**63 - 1, 5e-324])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(st.sampled_from(list(places(to_dict(FULL)))), NUMBERS | VALUES)
def test_any_damage_is_refused_or_gives_a_report_that_renders(place, value):
    try:
        report = Report.of(from_dict(changed(place, value)))
    except ValueError as error:
        assert re.match(r"(is|has) ", str(error))
        assert len(str(error)) < 250
    else:
        assert (
            from_dict(json.loads(json.dumps(report.to_dict(), allow_nan=False))).findings == report.findings
        )
        assert str(report).replace("\n", "").isprintable()
        assert all(len(plot(series)) < 10_000 for series in report.series if series.points)


def test_users_text_stays_text_in_the_terminal():
    text = str(Report.of(with_text(HOSTILE)))
    assert HOSTILE_SHOWN in text
    assert text.replace("\n", "").isprintable()


def test_the_text_ends_with_the_totals_over_the_run():
    assert str(Report.of(FULL)).splitlines()[-5:] == [
        "  step   objects   process memory",
        "     1         5        512.0 MiB",
        "     2         6        514.0 MiB",
        "     3         7        512.0 MiB",
        "         growing             flat",
    ]
