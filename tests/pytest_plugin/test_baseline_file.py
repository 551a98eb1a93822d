"""Reading baselines and sizes: whatever comes in, the answer is a value or a clear error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakcheck.reports.baseline import Baseline, Entry
from leakcheck.reports.model import Finding
from leakcheck.sizes import format_size, parse_size

VERSION_1 = {
    "format": "leakcheck-baseline",
    "version": 1,
    "entries": [
        {"fingerprint": "0123abcd", "kind": "leak", "holder": "app.é", "tests": ["t.py::a", "t.py::b"]}
    ],
    "files": {"t.py": 2},
}
quick = settings(derandomize=True, max_examples=200, database=None, deadline=None)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=4
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_reads_and_writes_back(tmp_path, encoding):
    path = tmp_path / "baseline.json"
    path.write_text(json.dumps(VERSION_1, indent=1, ensure_ascii=False), encoding=encoding, newline="\r\n")
    baseline = Baseline.load(path)
    assert baseline.entries == {"0123abcd": Entry("0123abcd", "leak", "app.é", ("t.py::a", "t.py::b"))}
    baseline.save(path)
    assert json.loads(path.read_text()) == VERSION_1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({**VERSION_1, "version": 3}), "version 3; this leakcheck reads up to 2"),
        (json.dumps({"name": "package"}), "not a leakcheck baseline"),
        (json.dumps({**VERSION_1, "entries": [{"fingerprint": 12345678}]}), "$.entries[0].fingerprint"),
        ("[" * 100_000, "nest"),
        ("", "empty"),
    ],
    ids=["newer", "foreign", "number", "deep", "empty"],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    (path := tmp_path / "baseline.json").write_text(text)
    with pytest.raises(ValueError, match=r"baseline\.json") as caught:
        Baseline.load(path)
    assert cause in str(caught.value)


@quick
@given(st.sampled_from([*VERSION_1, *VERSION_1["entries"][0]]), values)
def test_any_value_in_any_field(field, value):
    data = json.loads(json.dumps(VERSION_1))
    (data if field in data else data["entries"][0])[field] = value
    try:
        entries = Baseline.from_dict(data).entries.values()
    except ValueError as error:
        assert str(error).startswith(("is ", "has "))
    else:
        assert all(isinstance(text, str) for entry in entries for text in (*entry[:3], *entry.tests))


@pytest.mark.parametrize(
    ("size", "nbytes"),
    [(7, 7), ("1MiB", 2**20), ("1.5 GB", 1_500_000_000), (" 2 kib ", 2048), ("10 bytes", 10)],
)
def test_sizes(size, nbytes):
    assert parse_size(size) == nbytes


@pytest.mark.parametrize("size", ["", "1,5 MB", "-1", "1.5", "MiB", "1e9", "9" * 100, -1, 1.5, True, None])
def test_what_is_no_size(size):
    with pytest.raises((TypeError, ValueError), match="tolerance"):
        parse_size(size, "tolerance")


@quick
@given(st.text("0123456789._ kKMGTiIBb-eİK", max_size=12) | st.integers(0, 2**62).map(format_size))
def test_any_text_as_a_size(text):
    try:
        assert 0 <= parse_size(text) < 2**63
    except ValueError as error:
        assert str(error).startswith("size")


@pytest.mark.parametrize(("holder", "elsewhere"), [("app.KEPT", True), ("<allocator of GPU:0>", False)])
def test_a_nameless_holder_is_excused_only_in_its_own_tests(holder, elsewhere):
    baseline, finding = Baseline.from_dict(VERSION_1), Finding("growth", holder, "0123abcd")
    assert (baseline.excuses(finding, "t.py::a"), baseline.excuses(finding, "t.py::new")) == (True, elsewhere)
