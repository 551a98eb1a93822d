import time

from leakcheck.reports.merge import merge
from leakcheck.reports.model import Finding, ReportData


def test_ten_times_the_shards_cost_about_ten_times_as_much():
    def seconds(count):
        leaks = (Finding("leak", "m.L", "00000000", sites=((f"t{n}.py:1", 1),)) for n in range(count))
        shards = [ReportData(f"t{n}", (leak,)) for n, leak in enumerate(leaks)]
        start = time.process_time()
        assert len(merge(shards, "all").findings[0].sites) == count
        return time.process_time() - start

    assert min(seconds(3000) for _ in range(3)) < 35 * min(seconds(300) for _ in range(3))
