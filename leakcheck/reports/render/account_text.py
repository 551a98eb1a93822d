"""A process's account in words: how much it grew, and who has it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from leakcheck.reports.model import Account, ReportData, Share
from leakcheck.reports.render.numbers import (
    MAX_NAME,
    MAX_SENTENCE,
    format_count,
    format_duration,
    format_names,
    shorten,
)
from leakcheck.sizes import format_size

NOT_EXPLAINED = "not explained"
MAX_ACCOUNTS = 16
_MAX_SHARES = 8  # as many as a chart has colours that can be told apart
_MAX_TESTS = 5
_FAR_OFF = 365 * 86400  # a forecast beyond a year is noise


def named_accounts(report: ReportData) -> list[tuple[str, Account]]:
    """Return each account with a name of its own. The main process comes first, then those that grew most."""
    accounts = sorted(report.accounts, key=lambda account: (bool(account.process), -account.gained))
    names = [shorten(account.process or report.subject, MAX_NAME) for account in accounts]
    totals, seen = Counter(names), Counter[str]()
    named = []
    for name, account in zip(names, accounts, strict=True):
        seen[name] += 1
        named.append((f"{name} ({seen[name]} of {totals[name]})" if totals[name] > 1 else name, account))
    return named


def shown_shares(account: Account) -> list[Share]:
    """Return the largest shares, one for the rest, and always one for what is not explained."""
    named = sorted(
        (share for share in account.shares if share.row != "unexplained" and share.nbytes),
        key=lambda share: (-share.nbytes, share.name),
    )
    if len(named) > _MAX_SHARES:
        rest = named[_MAX_SHARES - 1 :]
        levels = tuple(map(sum, zip(*(share.levels for share in rest if share.levels), strict=True)))
        nbytes = sum(share.nbytes for share in rest)
        named[_MAX_SHARES - 1 :] = [
            Share(format_count(len(rest), "smaller share"), "native", nbytes, "", levels)
        ]
    given = next(
        (share for share in account.shares if share.row == "unexplained"), Share("", "unexplained", 0)
    )
    unexplained = replace(given, name=NOT_EXPLAINED, nbytes=account.unexplained)
    return [unexplained, *named] if account.is_largely_unexplained else [*named, unexplained]


def opening(name: str, account: Account) -> str:
    """Return the sentences that say how much a process grew, and where that leads."""
    start, end = format_size(account.start), format_size(account.end)
    if start == end:
        change = f"stayed at {end}"
    else:
        change = f"{'grew' if account.end > account.start else 'shrank'} from {start} to {end}"
    change += f" in {format_duration(account.seconds)}" if account.seconds else ""
    change += f", with a peak of {format_size(account.peak)}."
    if account.is_largely_unexplained:
        sentences = [
            f"{name} gained {format_size(account.unexplained)} that is not explained.",
            f"It {change}",
        ]
    else:
        sentences = [f"{name} {change}"]
    if account.rate > 0:
        sentences.append(f"It was still growing by {format_size(account.rate)} a second.")
        if account.available is not None and account.available < _FAR_OFF * account.rate:
            left = format_duration(account.available / account.rate)
            sentences.append(f"At this rate the memory runs out in {left}.")
    return " ".join(sentences)


def unfinished(report: ReportData) -> str:
    """Return the sentences for a report that was written while its run went on, or nothing."""
    if not report.is_partial:
        return ""
    running = f" It was running {format_names(report.running)}." if report.running else ""
    return f"The run had not ended when this report was written.{running}"


def _rows(amounts: Sequence[tuple[int, str]]) -> str:
    return "\n".join(f"  {format_size(nbytes):>10}  {text}" for nbytes, text in amounts)


def _label(share: Share) -> str:
    label = shorten(share.name, MAX_NAME)
    label += f" ({shorten(share.fingerprint, MAX_NAME)})" if share.fingerprint else ""
    return f"{label}. {shorten(share.note, MAX_SENTENCE)}" if share.note else label


def render_accounts(report: ReportData) -> list[str]:
    """Return the blocks of text that open a report."""
    blocks = []
    accounts = named_accounts(report)
    for name, account in accounts[:MAX_ACCOUNTS]:
        blocks += [opening(name, account), _rows([(s.nbytes, _label(s)) for s in shown_shares(account)])]
        if tests := account.largest_tests[:_MAX_TESTS]:
            rows = _rows([(nbytes, shorten(test, MAX_NAME)) for test, nbytes in tests])
            blocks.append(f"The tests that added most:\n{rows}")
    if rest := [account for _, account in accounts[MAX_ACCOUNTS:]]:
        gained, unexplained = sum(a.gained for a in rest), sum(a.unexplained for a in rest)
        blocks.append(
            f"{len(rest):,} more processes gained {format_size(gained)}, "
            f"of which {format_size(unexplained)} is not explained."
        )
    return [*blocks, unfinished(report)] if report.is_partial else blocks
