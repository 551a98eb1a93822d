"""Tensors that only the collector frees. Each cycle has a twin that follows its hint."""

import gc
import random
import unittest
import weakref

import keras
import pytest
import tensorflow as tf

from leakcheck import LeakCheckMixin, LeakError, assert_no_new_tensors
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.garbage import GarbageGraph
from support.cases import outcomes
from support.verdicts import failure, verdict

MIB = 2**20
ASKED = {"fail_on": {"cycle", "leak"}}


def tensor():
    return tf.random.normal([MIB // 4])


class Node:
    def __init__(self, link=lambda node: node):
        self.value, self.me = tensor(), link(self)

    def step(self):
        pass


def attribute(mended=False):
    Node(weakref.ref) if mended else Node()


def method(mended=False):
    Node(lambda node: weakref.WeakMethod(node.step) if mended else node.step)


def container(mended=False):
    items = [tensor()]
    items.append(items)
    if mended:
        items.clear()


def exception(mended=False):
    batch = tensor()  # noqa: F841
    try:
        raise ValueError
    except ValueError as error:
        last = error
    if mended:
        del last


def outer_walk(value, depth):
    return depth and outer_walk(value, depth - 1)


def closure(mended=False):
    if mended:
        outer_walk(tensor(), 2)
        return
    value = tensor()

    def walk(depth):
        return walk(depth - 1) if depth else value

    walk(2)


def local_class(mended=False):
    Node(weakref.ref) if mended else type("Local", (), {"value": tensor(), "__module__": __name__})


@pytest.mark.parametrize(
    ("body", "holder", "advice"),
    [
        (attribute, "here.Node.me", "weakref.ref"),
        (method, "here.Node.me", "WeakMethod"),
        (container, "list", "Empty it"),
        (exception, "here.exception().<local last>", "Delete last"),
        (closure, "here.walk", "module's level"),
        (local_class, "here.Local", "module's level"),
    ],
)
def test_a_cycle_fails_and_its_hint_mends_it(body, holder, advice):
    (finding,) = failure(body, **ASKED).findings
    assert (finding.kind, finding.holder) == ("cycle", f"<cycle {holder.replace('here', __name__)}>")
    assert (finding.count, finding.nbytes) == (1, MIB)
    assert MIB < finding.retained < 1.1 * MIB
    assert finding.chain[0].target == finding.chain[-1].target
    assert "EagerTensor" in finding.branches[0][-1].target
    assert advice in finding.hint
    assert verdict(lambda: body(mended=True), **ASKED) == verdict(body) == "clean"


def test_the_chain_goes_round_the_cycle_and_can_be_ignored():
    (finding,) = failure(method, **ASKED).findings
    assert finding.chain.line == f"{__name__}.Node.me.__self__"
    for pattern in (finding.fingerprint, finding.holder, "*.Node.me*"):
        assert verdict(method, ignore=pattern, **ASKED) == "clean"
    assert verdict(container, ignore=finding.fingerprint, **ASKED) == "leak"


def test_automatic_collections_go_on_and_hide_nothing():
    def churn():
        references = [weakref.ref(Node()) for _ in range(3)]
        piles = []
        while any(reference() for reference in references):
            piles.append([])

    assert failure(churn, **ASKED).findings[0].count == 3


def test_older_garbage_and_that_of_a_warm_up_are_not_the_tests():
    runs = [attribute, gc.collect]
    attribute()
    assert verdict(lambda: runs.pop(0)(), warmup=1, **ASKED) == "clean"


def test_an_older_cycle_that_takes_a_new_tensor_with_it(app):
    app.KEPT.append(Node())
    assert failure(lambda: setattr(app.KEPT.pop(), "new", tensor()), **ASKED).findings[0].count == 1


class Block(keras.layers.Layer):
    def __init__(self, remembers=False):
        super().__init__()
        self.parts = [keras.layers.Dense(2)]
        self.hook = self.call if remembers else None

    def call(self, x):
        return self.parts[0](x)


def test_the_cycles_of_keras_are_library_unless_the_user_adds_one():
    def run(layer):
        layer(tf.ones([1, 2]))

    def decorate():
        layer = keras.layers.Dense(2)
        layer.hook = layer.call
        run(layer)

    assert verdict(lambda: run(Block()), **ASKED) == "library"
    assert verdict(lambda: run(keras.Sequential([Block()])), **ASKED) == "library"
    assert failure(lambda: run(Block(True)), **ASKED).failures[0].holder == f"<cycle {__name__}.Block.hook>"
    assert failure(decorate, **ASKED).failures[0].holder.endswith("Dense.hook>")


def test_a_block_and_the_mixin_and_nothing_is_left_behind():
    before = list(gc.callbacks)
    with pytest.raises(LeakError), assert_no_new_tensors(**ASKED):
        attribute()

    class Case(LeakCheckMixin, unittest.TestCase):
        leakcheck_fail_on = "cycle"

        def test_cycle(self):
            attribute()

        def test_mended(self):
            attribute(mended=True)

    assert outcomes(Case) == {"test_cycle": "LeakError"}
    with assert_no_new_tensors():
        assert not [entry for entry in gc.callbacks if "Cycle" in repr(entry)]
    assert (
        [entry for entry in gc.callbacks if "Cycle" in repr(entry)]
        == []
        == [e for e in before if e not in gc.callbacks]
    )


def test_the_marker_and_the_flag(python, write):
    path = write(
        "test_it.py",
        """
        import pytest, tensorflow as tf

        def tie():
            items = [tf.ones([3]) * 2]
            items.append(items)

        @pytest.mark.leakcheck(fail_on="cycle")
        def test_marked(): tie()
        def test_plain(): tie()
        @pytest.mark.leakcheck(fail_on="leak")
        def test_not_asked(): tie()
        def test_clean(): tf.ones([3]) * 2
        """,
    )
    assert (
        "2 failed, 2 passed"
        in python(
            "-m",
            "pytest",
            path,
            "--leakcheck",
            "--leakcheck-fail-on=cycle",
            "-p",
            "leakcheck.pytest_plugin",
            env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        ).stdout
    )


@pytest.mark.parametrize("seed", range(5))
def test_knots_are_the_sets_that_lead_to_one_another(seed):
    rng, lists = random.Random(seed), Objects([] for _ in range(40))
    for _ in range(55):
        rng.choice(lists).append(rng.choice(lists))
    graph = GarbageGraph(lists)
    below = [set(graph.claim([graph.nodes[id(to)] for to in each], set())) for each in lists]
    expected = {frozenset(m for m in below[n] if n in below[m]) for n in range(40)} - {frozenset()}
    assert set(map(frozenset, graph.knots())) == expected
