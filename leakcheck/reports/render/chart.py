"""The chart that leads the page: a process's memory over its run, stacked by holder and cause.

The shapes are SVG that stretches. The labels are HTML, so they keep their size in a narrow window.
"""

import math
from collections.abc import Mapping, Sequence
from html import escape

from leakcheck.reports.model import Account, Share
from leakcheck.reports.render.account_text import shown_shares
from leakcheck.reports.render.numbers import MAX_NAME, MAX_SENTENCE, format_number, shorten
from leakcheck.reports.render.plot import round_step, thinned
from leakcheck.sizes import format_size

_SIDE = 1000  # of the square that the shapes are drawn in
_LEAST_SPAN = 2**22  # a flat run would otherwise magnify a few pages into a cliff


class _Scale:
    """Places bytes on the vertical axis, as a fraction from its top."""

    def __init__(self, low: int, high: int) -> None:
        # A process often grows by a sliver of its level, which an axis from zero would hide.
        floor = 0 if low < high / 4 else low
        step = round_step(max(high - floor, _LEAST_SPAN), 4, binary=True)
        first = floor // step
        self.ticks = [tick * step for tick in range(first, max(-(-high // step), first + 1) + 1)]

    def __call__(self, nbytes: int) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return min(max((high - nbytes) / (high - low), 0), 1)


def chart(account: Account, anchors: Mapping[str, str]) -> str:
    """Return a <figure>. `anchors` has the element id of each finding, by fingerprint."""
    shares = shown_shares(account)
    named = [share for share in shares if share.row != "unexplained"]
    tones = {id(share): f"tone-{number}" for number, share in enumerate(named)}
    legend = "".join(_entry(share, tones.get(id(share), "unexplained"), anchors) for share in shares)
    legend += _entry(Share("at the start", "pool", account.start), "base", anchors)
    picture = _picture(account, named) if len(account.positions) > 1 and account.levels else ""
    return f'<figure class="account">{picture}<ul class="legend">{legend}</ul></figure>'


def _entry(share: Share, tone: str, anchors: Mapping[str, str]) -> str:
    name = escape(shorten(share.name, MAX_NAME))
    if anchor := anchors.get(share.fingerprint):
        name = f'<a href="#{anchor}">{name}</a>'
    note = f"<small>{escape(shorten(share.note, MAX_SENTENCE))}</small>" if share.note else ""
    return f'<li><i class="{tone}"></i><b>{format_size(share.nbytes)}</b><span>{name}{note}</span></li>'


def _picture(account: Account, named: Sequence[Share]) -> str:
    shown = thinned(account.levels)
    positions, levels = ([values[i] for i in shown] for values in (account.positions, account.levels))
    first, span = min(positions), max(positions) - min(positions) or 1
    xs = [_SIDE * ((position - first) / span) for position in positions]
    layers = [("base", "at the start", [min(account.start, int(level)) for level in levels])]
    for number, share in enumerate(named):
        if share.levels:
            top = [below + max(share.levels[i], 0) for below, i in zip(layers[-1][2], shown, strict=True)]
            layers.append((f"tone-{number}", share.name, top))
    at_end = account.start + sum(share.nbytes for share in named)
    scale = _Scale(
        min(account.start, *account.levels), max(*account.levels, *layers[-1][2], at_end, account.end)
    )

    def corners(values: Sequence[float]) -> str:
        return " ".join(f"{x:.1f},{_SIDE * scale(int(y)):.1f}" for x, y in zip(xs, values, strict=True))

    def area(tone: str, name: str, values: Sequence[float]) -> str:
        points = f"{corners(values)} {xs[-1]:.1f},{_SIDE} {xs[0]:.1f},{_SIDE}"
        return f'<polygon class="{tone}" points="{points}"><title>{escape(shorten(name, MAX_NAME))}</title></polygon>'

    # Each area reaches down to the axis, and the next one covers its lower part.
    shapes = [area("unexplained", "not explained", levels), *(area(*layer) for layer in reversed(layers))]
    shapes += [f'<path class="grid" d="M0 {_SIDE * scale(tick):.1f}H{_SIDE}"/>' for tick in scale.ticks]
    shapes.append(f'<polyline class="level" points="{corners(levels)}"/>')
    shapes += _tips(account, shown, xs)
    sizes = "".join(f'<span style="top:{scale(tick):.1%}">{format_size(tick)}</span>' for tick in scale.ticks)
    step = round_step(span, 5, binary=False)
    ticks = range(math.ceil(first / step), math.floor((first + span) / step) + 1)[:8]
    places = "".join(
        f'<span style="left:{(tick * step - first) / span:.1%}">{format_number(tick * step)}</span>'
        for tick in ticks
    )
    late = " Shares that are known only at the end show in the last column." * (len(layers) <= len(named))
    return (
        f'<div class="chart"><div class="sizes">{sizes}</div><svg viewBox="0 0 {_SIDE} {_SIDE}" '
        f'preserveAspectRatio="none" role="img" aria-label="Process memory">{"".join(shapes)}</svg>'
        f'<div class="column">{_column(account, named, scale)}</div><div class="places">{places}</div>'
        f'<div class="end">end</div><p>Process memory over {escape(account.axis)}s.{late}</p></div>'
    )


def _tips(account: Account, shown: Sequence[int], xs: Sequence[float]) -> list[str]:
    """Return a strip for each point, which gives its level on hovering."""
    strips = []
    for index, left, right in zip(shown[1:], xs, xs[1:], strict=False):
        where = f"{account.axis} {format_number(account.positions[index])}"
        where = shorten(account.labels[index], MAX_NAME) if account.labels else where
        tip = escape(f"{where}: {format_size(account.levels[index])}")
        place = f'x="{min(left, right):.1f}" width="{abs(right - left):.1f}" height="{_SIDE}"'
        strips.append(f'<rect class="tip" {place}><title>{tip}</title></rect>')
    return strips


def _column(account: Account, named: Sequence[Share], scale: _Scale) -> str:
    """Return every share as it stood at the end."""
    tops = [("base", min(account.start, account.end))]
    for number, share in enumerate(named):
        tops.append((f"tone-{number}", tops[-1][1] + share.nbytes))
    tops.append(("unexplained", account.end))
    return "".join(f'<i class="{tone}" style="top:{scale(top):.1%}"></i>' for tone, top in reversed(tops))
