"""Which probes a check has."""

from leakcheck.engine.options import Options
from leakcheck.engine.probe import Probe
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.reports.model import ReportData


class TensorProbe(Probe):
    """Fails a run whose tensors, variables or graphs outlive it."""

    needs_survivors = True

    def finish(self, survivors: Survivors) -> ReportData | None:
        if self.is_warm_up:
            return None
        verdict = survivors.verdict()
        return (
            ReportData("", verdict.findings, verdict.excused) if verdict.findings or verdict.excused else None
        )


def probes_for(options: Options) -> list[Probe]:
    """They start in this order, and finish in reverse. Most programs check tensors alone, and import no other."""
    probes: list[Probe] = [TensorProbe(options)] if options.tensors else []
    if "cycle" in options.fail_on:  # it finishes last, to see the collections of the others
        from leakcheck.engine.cycles.probe import CycleProbe

        probes.insert(0, CycleProbe(options))
    if options.peak_limit is not None:
        from leakcheck.engine.bytes.peak import PeakProbe

        probes.append(PeakProbe(options))
    elif options.devices is not None:
        from leakcheck.engine.bytes.growth import GrowthProbe

        probes.append(GrowthProbe(options))
    if options.host:
        from leakcheck.engine.host.block import HostBlockProbe
        from leakcheck.engine.host.probe import HostGrowthProbe

        probes.append((HostGrowthProbe if options.can_rerun else HostBlockProbe)(options))
    return probes
