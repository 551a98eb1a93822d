"""Each step that shares out a device's growth, on made-up ledgers."""

from collections import Counter
from types import SimpleNamespace

import pytest

from leakcheck.engine.bytes import blame
from leakcheck.engine.bytes.ledger import Ledger
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.verdict import TensorVerdict
from leakcheck.heap.weakset import WeakObjects
from leakcheck.meters.reading import Buffer, Change, Movement
from leakcheck.reports.model import Chain, Finding, Link
from leakcheck.tf.memory.first_calls import FirstCalls

GPU = "GPU:0"


class Owner:
    def __init__(self, address, nbytes):
        self.buffer = Buffer(GPU, address, address, nbytes, nbytes)


def blamed(*, kept=(), exempt=(), freed=(), stranded=0, kind="leak", alone=True, dip=0, **options):
    """Run the steps that search no heap. Return the bytes by failing holder, and the doubts."""
    gained, lost = ({o.buffer.key: o.buffer for o in side} for side in ([*kept, *exempt], freed))
    change = stranded + sum(b.nbytes for b in gained.values()) - sum(b.nbytes for b in lost.values())
    movement = Movement(GPU, Change(change, exact=False), rounds=True, gained=gained, lost=lost, dip=dip)
    finding = Finding(kind, "app.KEPT", "1", Chain([Link("app.KEPT", "list")]))
    members = {(kind, "1", False): WeakObjects(kept)}
    verdict = TensorVerdict(
        (finding,) * bool(kept), (), WeakObjects(kept), WeakObjects(exempt), members, {"1"}
    )
    run = SimpleNamespace(
        survivors=SimpleNamespace(
            verdict=lambda: verdict, holder_search=SimpleNamespace(excluded=WeakObjects())
        ),
        watch=SimpleNamespace(
            keys_of=lambda owners: {o.buffer.key for o in owners}, changed=list, first_calls=FirstCalls()
        ),
    )
    found = blame.Blame(
        run, Options(tensors=False, **options), {GPU: Ledger(movement)}, blame.EarlierRuns(alone)
    )
    for step in (*blame.STEPS, blame.the_rest, blame.hidden_by_drops):
        step(found)
    return Counter({f.holder: f.nbytes for f in found.findings()[0] if f.kind == "growth"}), found.doubts


@pytest.fixture(autouse=True)
def _tensorflow():
    import tensorflow  # noqa: F401  the steps ask it what an object is


def test_a_leak_claims_a_buffer_before_the_returned_tensor_that_shares_it():
    assert blamed(kept=[Owner(1, 4096)], exempt=[Owner(1, 4096)]) == ({"app.KEPT": 4096}, [])


def test_an_exempt_buffer_passes_and_the_rest_goes_to_the_allocator():
    assert blamed(exempt=[Owner(1, 4096)]) == ({}, [])
    assert blamed(exempt=[Owner(1, 4096)], stranded=256) == ({f"<allocator of {GPU}>": 256}, [])


def test_a_known_holder_excuses_its_own_bytes_alone():
    assert blamed(kept=[Owner(1, 4096)], kind="library", stranded=512)[0] == {f"<allocator of {GPU}>": 512}


def test_the_tolerance_is_for_all_holders_together():
    assert not blamed(kept=[Owner(1, 512)], stranded=512, tolerance=1024)[0]
    assert blamed(kept=[Owner(1, 768)], stranded=512, tolerance=1024)[0].total() == 1280


def test_a_freed_tensor_makes_up_for_a_kept_one_only_over_several_runs():
    swap = {"kept": [Owner(1, 4096)], "freed": [Owner(2, 4096)]}
    assert blamed(**swap, alone=False) == ({}, [])
    assert "Older bytes" in blamed(**swap)[1][0]


def test_a_drop_of_native_bytes_leaves_a_single_run_in_doubt():
    assert "Older bytes" in blamed(stranded=-256)[1][0]
    assert "Older bytes" in blamed(dip=4096)[1][0]
