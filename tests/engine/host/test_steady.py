import pytest

from leakcheck.engine.host import account
from leakcheck.engine.host.steady import steady_rate
from leakcheck.reports.model import Share


@pytest.mark.parametrize(
    ("changes", "rate"),
    [
        ([900], 0),
        ([900, 100, 120], 100),
        ([900, 0, 900], 0),
        ([900, -900] * 4, 0),
        ([900, 900, 900, 0, 0, 0, 0, 0], 0),
        ([900, 0, 0, 0, 0, 0, 0, 900], 0),
        ([900, 0] * 4, 450),
        ([900, 900, 0, 900] * 2, 675),
    ],
)
def test_only_growth_that_goes_on_has_a_rate(changes, rate):
    assert steady_rate(changes) == rate


def amounts(gain, shares, **more):
    return {share.name: share.nbytes for share in account.balanced(gain, shares, **more)}


def test_an_account_balances_and_a_pool_takes_only_what_holders_leave():
    holder, pool = Share("KEPT", "python", 600), Share("pool", "pool", 1000)
    assert amounts(1000, [holder]) == {"KEPT": 600, "not explained": 400}
    assert amounts(1000, [pool, holder]) == {"KEPT": 600, "pool": 400, "not explained": 0}
    assert amounts(1000, [holder], freed=300) == {"KEPT": 600, "freed heap": 300, "not explained": 100}
    assert amounts(300, [holder]) == {"KEPT": 300, "not explained": 0}
    assert amounts(-5, [holder]) == {"not explained": 0}
