import gc
import os
import sys
import types
from collections import Counter

import pytest

from leakcheck.heap import collector


class Token:
    pass


def miscounted(tokens):
    """Return how many of `tokens` a census misses or repeats."""
    seen = Counter(map(id, collector.instances((Token,))))
    return sum(seen[id(token)] != 1 for token in tokens)


@pytest.mark.parametrize("modules", [0, 1, 17, 3000])
@pytest.mark.parametrize("tail", [0, 1, 2, 50_000])
def test_it_meets_every_object_once_wherever_modules_cut_the_lists(monkeypatch, modules, tail):
    tokens = []
    for n in range(modules):
        tokens += [Token() for _ in range(n % 3)]
        monkeypatch.setitem(sys.modules, f"cut{n}", types.ModuleType("cut"))
        monkeypatch.setitem(sys.modules, f"alias{n}", sys.modules[f"cut{n}"] if n % 2 else None)
    tokens += [Token() for _ in range(tail)]
    for generation in range(3):
        tokens.append(Token())
        assert miscounted(tokens) == 0
        gc.collect(generation)


def test_it_agrees_with_the_collector_on_the_modules_themselves():
    gc.collect()
    listed = [id(item) for item in gc.get_objects() if type(item) is types.ModuleType]
    seen = Counter(map(id, collector.instances((types.ModuleType,))))
    assert len(listed) > 100 and {seen[address] for address in listed} == {1}


@pytest.mark.skipif(collector.scanner() == "census", reason="gc.get_objects() leaves frozen objects out")
def test_it_sees_frozen_objects():
    tokens = [Token() for _ in range(1000)]
    gc.freeze()
    try:
        assert miscounted([*tokens, Token()]) == 0
    finally:
        gc.unfreeze()


def test_undisturbed_work_starts_no_collection_and_the_threshold_comes_back():
    def collections():
        return sum(generation["collections"] for generation in gc.get_stats())

    def work():
        before = collections()
        kept = [[] for _ in range(50_000)]
        return len(kept) and collections() - before

    threshold = gc.get_threshold()
    assert work() > 0
    assert collector.undisturbed(lambda: (collector.undisturbed(work), work())) == (0, 0)
    with pytest.raises(ZeroDivisionError):
        collector.undisturbed(lambda: 1 / 0)
    assert gc.get_threshold() == threshold


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_meanwhile_has_its_threshold():
    def fork():
        return os.fork() or os._exit(gc.get_threshold() != threshold)

    threshold = gc.get_threshold()
    assert os.waitpid(collector.undisturbed(fork), 0)[1] == 0
