"""Shares out what a long run gained, sample by sample, for its account."""

from dataclasses import replace

from leakcheck.engine.host import account
from leakcheck.engine.host.garbage import garbage_finding
from leakcheck.engine.sampling.history import Track
from leakcheck.engine.sampling.host_courses import HeapCourses
from leakcheck.reports.model import Share

_OWN_SHARE = 0.02  # what has less than this part of the gain is not named in the account
_SET_UP = "libraries' set-up and smaller holders"


def shares_of(courses: HeapCourses, reported: set[str]) -> tuple[Share, ...]:
    """Return who has the process's growth. The last share is what is not explained.

    `reported` are the fingerprints of the findings, which get a share however small.
    """
    history, moments, gain = courses.history, courses.resident.track.moments, courses.resident.gain

    def levels(each: Track) -> list[int]:
        first = each.values[0]
        return [max(each.at(moment) - first, 0) for moment in moments]

    held = [(each, levels(course.track)) for each, course in courses.holders]
    causes = {name: levels(course.track) for name, course in courses.causes.items()}
    native, more = courses.native(
        {name: values[-1] for name, values in causes.items()},
        [(each, values[-1]) for each, values in held],
    )
    shares, set_up = [], [0] * len(moments)
    for each, values in held:
        nbytes = values[-1] + more[each.holder.finding.holder]
        share = account.holder_share(each.holder.finding, nbytes, _to(values, nbytes))
        shares.append((share, each.holder.is_cache))
    for cause in native:
        share = account.cause_share(cause, _to(causes[cause.cause.holder], cause.nbytes))
        shares.append((share, cause.cause.role not in ("cache", "pool")))
    blocks = (
        _to(causes[name], min(nbytes, causes[name][-1])) for name, nbytes in courses.native_garbage.items()
    )
    garbage = list(map(sum, zip(map(history.garbage.at, moments), *blocks, strict=True)))
    shares.append((account.holder_share(garbage_finding(0), garbage[-1], garbage), False))
    named = []
    for share, is_set_up in shares:
        if share.fingerprint in reported or (not is_set_up and share.nbytes >= _OWN_SHARE * gain):
            named.append(share if share.fingerprint in reported else replace(share, fingerprint=""))
        else:
            set_up = [total + level for total, level in zip(set_up, share.levels, strict=True)]
    named.append(Share(_SET_UP, "native", set_up[-1], levels=tuple(set_up)))
    mapped, freed = (each.at(moments[-1]) - each.values[0] for each in (history.mapped, history.freed))
    return account.balanced(gain, named, freed=freed, touched=gain - mapped, own=history.own)


def _to(levels: list[int], last: int) -> list[int]:
    """Scale `levels` so that they end at `last`."""
    return [level * last // levels[-1] if levels[-1] else 0 for level in levels]
