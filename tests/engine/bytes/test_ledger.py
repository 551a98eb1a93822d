"""The accounting of one device, on made-up readings."""

import pytest

from leakcheck.engine.bytes.ledger import Ledger
from leakcheck.meters.reading import Buffer, Change, Movement, in_chunks


def buffer(address, nbytes, chunk=None):
    return Buffer("GPU:0", address, serial=address, nbytes=nbytes, chunk=chunk or in_chunks(nbytes))


def ledger(reader, *, gained=(), lost=(), stranded=(), kept_natively=(), **more):
    """`gained` and `lost` are Python's buffers. `kept_natively` are those of `lost` that were not freed."""
    made, freed = [*gained, *stranded], [each for each in lost if each not in kept_natively]
    chunks = sum(each.chunk for each in made) - sum(each.chunk for each in freed)
    change = Change(chunks, exact=False, chunks=chunks)
    if reader == "exact":
        made, freed = ([(each.address, each.nbytes) for each in side] for side in (made, freed))
        change = Change(sum(n for _, n in made) - sum(n for _, n in freed), True, made, freed, chunks)
    gained, lost = ({each.key: each for each in side} for side in (gained, lost))
    return Ledger(Movement("GPU:0", change, reader == "public", gained=gained, lost=lost, **more))


pytestmark = pytest.mark.parametrize("reader", ["exact", "public"])


def test_a_buffer_is_claimed_once_and_hides_nothing(reader):
    returned = buffer(1, 4096)
    book = ledger(reader, gained=[returned], stranded=[buffer(2, 1024)])
    assert [book.claim([returned.key]), book.claim([returned.key])] == [4096, 0]
    assert (book.native, book.growth) == (1024, 1024)


def test_the_padding_of_a_known_buffer_is_no_growth_and_no_slack(reader):
    padded = buffer(1, 1000, chunk=1792)
    assert ledger(reader, gained=[padded]).is_balanced
    book = ledger(reader, gained=[padded], stranded=[buffer(2, 256)])
    assert (book.native, book.doubts(alone=True)) == (256, {})


def test_a_freed_tensor_is_credit_and_does_not_cancel_a_native_leak(reader):
    book = ledger(reader, lost=[buffer(1, 4096)], stranded=[buffer(2, 4096)])
    assert (book.native, book.credit) == (4096, 4096)


def test_a_tensor_that_was_let_go_and_not_freed_is_in_doubt_for_a_single_run(reader):
    handed_on = buffer(1, 4096)
    book = ledger(reader, lost=[handed_on], kept_natively=[handed_on])
    assert (book.native, book.growth) == (4096, 0)
    assert (book.doubts(alone=True).total(), book.doubts(alone=False).total()) == (4096, 0)


def test_an_exempt_buffer_that_something_else_holds_is_in_doubt(reader):
    returned = buffer(1, 4096)
    book = ledger(reader, gained=[returned], shared={returned.key})
    assert not book.is_balanced
    book.doubt_shared([returned.key])
    assert (book.claim([returned.key]), book.native, book.doubts(alone=True).total()) == (0, 4096, 4096)


def test_freeing_what_an_earlier_run_was_excused_earns_no_credit(reader):
    returned = buffer(1, 4096)
    movement = ledger(reader, lost=[returned]).movement
    assert (Ledger(movement).credit, Ledger(movement, {returned.key}).credit) == (4096, 0)
