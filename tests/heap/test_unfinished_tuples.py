"""CPython resizes the tuple that it builds from a generator, and raises SystemError if the checker holds it."""

import sys
import threading

from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Query, Scope, search
from leakcheck.heap.sizes import all_garbage


class Item:
    pass


def test_a_search_does_not_hold_a_tuple_that_is_being_built():
    forests, targets = [], Objects([Item()])

    def items():
        yield targets[0]
        forests.append(search(targets, Query(), Scope.WHOLE))

    assert len(tuple(items())) == len(forests) == 1


def test_listing_the_garbage_does_not_disturb_a_thread_that_builds_tuples():
    errors, done = [], threading.Event()

    def build():
        try:
            while not done.is_set():
                tuple([n] for n in range(300))
        except SystemError as error:
            errors.append(error)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=build)
    sys.setswitchinterval(1e-4)
    thread.start()
    try:
        for _ in range(5):
            all_garbage([])
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert not errors
