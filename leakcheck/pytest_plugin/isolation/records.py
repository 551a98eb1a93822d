"""What a test records in pytest's JUnit plugin and in pytest-benchmark, on its way from a child to the parent."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pytest
from _pytest.junitxml import LogXML, xml_key

from leakcheck.isolation.events import Event
from leakcheck.isolation.pickling import plain

_BENCHMARK_FIELDS = ("name", "fullname", "group", "param", "params", "extra_info", "has_error", "iterations")


@dataclass(frozen=True)
class Records(Event):
    """What a test has recorded for the JUnit file and the table of benchmarks."""

    suite_properties: list[tuple[str, str]]
    attributes: dict[str, str]
    benchmarks: list[dict[str, Any]]


def junit(config: pytest.Config) -> LogXML | None:
    return config.stash.get(xml_key, None)


def _benchmarks(config: pytest.Config) -> list[Any]:
    return getattr(getattr(config, "_benchmarksession", None), "benchmarks", [])


def take(config: pytest.Config, *, is_over: bool) -> Records:
    """Remove and return what has been recorded. Benchmarks wait until the test `is_over`."""
    records = Records([], {}, [])
    if xml := junit(config):
        records.suite_properties.extend(xml.global_properties)
        xml.global_properties.clear()
        for reporter in xml.node_reporters.values():
            records.attributes.update(reporter.attrs)
            reporter.attrs.clear()
    if is_over:
        records.benchmarks.extend(map(_pack, _benchmarks(config)))
        _benchmarks(config).clear()
    return records


def give(item: pytest.Item, records: Records) -> None:
    if xml := junit(item.config):
        # A session-scoped fixture records its properties again in every child.
        xml.global_properties += [
            pair for pair in records.suite_properties if pair not in xml.global_properties
        ]
        if records.attributes:
            xml.node_reporter(item.nodeid).attrs.update(records.attributes)
    _benchmarks(item.config).extend(map(_unpack, records.benchmarks))


def _pack(benchmark: Any) -> Any:
    fields = {name: getattr(benchmark, name) for name in _BENCHMARK_FIELDS}
    fields["options"] = benchmark.as_dict(stats=False)["options"]
    fields["times"] = benchmark.stats.data
    fields["profile"] = benchmark.cprofile_stats and benchmark.cprofile_stats.stats
    return plain(fields)


def _unpack(fields: dict[str, Any]) -> Any:
    profile = fields["profile"] and SimpleNamespace(stats=fields["profile"])
    fixture = SimpleNamespace(**fields, cprofile_stats=profile)
    benchmark = sys.modules["pytest_benchmark.stats"].Metadata(fixture, fixture.iterations, fixture.options)
    benchmark.stats.data.extend(fixture.times)
    return benchmark
