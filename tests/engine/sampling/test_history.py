import pytest

from leakcheck.engine.holders.snapshot import Holder, Holding
from leakcheck.engine.sampling.history import History, Moment
from support.reports import finding


def trend_after(counts, *, in_user_code):
    history, holder = History(), Holder("stack", ignored=False)
    for step, count in enumerate(counts):
        holdings = {holder: Holding(finding("stack", count=count), 0, True, in_user_code)} if count else {}
        history.add(Moment(step, step), holdings, {}, is_full_search=True, is_last=False)
    return history.holders[holder].leading()[1].name


@pytest.mark.parametrize(("in_user_code", "trend"), [(False, "growing"), (True, "flat")])
def test_a_librarys_holder_that_running_code_hides_for_a_sample_was_not_emptied(in_user_code, trend):
    assert trend_after([1, 2, 0, 0, 5, 6, 7, 0, 9], in_user_code=in_user_code) == trend


def test_one_that_stays_away_was():
    assert trend_after([1, 2, 3, 4, 5, 6, 0, 0], in_user_code=False) == "flat"


@pytest.mark.parametrize(("steps", "trend"), [(38, "growing"), (33, "flat")])
def test_a_holder_that_goes_as_the_program_ends_still_grew(steps, trend):
    history, holder = History(), Holder("local", ignored=False)
    for step in range(41):
        holdings = {holder: Holding(finding("local", count=step), 0, True, True)} if step < steps else {}
        history.add(Moment(step, step), holdings, {}, is_full_search=True, is_last=step == 40)
    history.holders[holder].end_with_program(Moment(40, 40))
    assert history.holders[holder].leading()[1].name == trend


@pytest.mark.parametrize(
    ("additions", "hint"), [("mmmmo", "m"), ("momom", "m"), ("moooo", "o"), ("oom", "o")]
)
def test_the_hint_is_for_what_is_added_most_often(additions, hint):
    history, holder = History(), Holder("trials", ignored=False)
    for step, added in enumerate(additions):  # a model, or the slots of its optimizer
        holding = Holding(finding("trials", count=step, hint=added), 0, True, True, is_known=added == "o")
        history.add(Moment(step, step), {holder: holding}, {}, is_full_search=True, is_last=False)
    told = history.holders[holder].holding.finding
    assert (told.hint, told.count) == (hint, len(additions) - 1)


@pytest.mark.parametrize(
    ("hidden", "last", "trend"), [([39], 40, "growing"), ([39], 2, "flat"), (range(32, 40), 40, "flat")]
)
def test_a_local_that_a_sample_missed_while_an_exception_ended_the_program_still_grew(hidden, last, trend):
    history, holder = History(), Holder("losses", ignored=False)
    for step, count in enumerate([*range(1, 41), last]):
        holdings = {} if step in hidden else {holder: Holding(finding("losses", count=count), 0, True, True)}
        history.add(Moment(step, step), holdings, {}, is_full_search=True, is_last=step == 40)
    assert history.holders[holder].leading()[1].name == trend
