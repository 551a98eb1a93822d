"""Tiny heaps, and the exact chain to a token in each."""

import collections
import contextvars
import ctypes
import functools
import gc
import os
import subprocess
import sys
import textwrap
import threading
import types
import weakref

import numpy as np
import pytest

from leakcheck import why_alive
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level, Query, Scope, search


class Token:
    pass


class Box:
    def method(self):
        pass


class Slotted:
    __slots__ = ("slot",)


@pytest.fixture
def app():
    module = sys.modules["app"] = types.ModuleType("app")
    yield module
    del sys.modules["app"]
    vars(module).clear()


def chains_to(reference, query=None):
    query = query or Query()
    forest = search(Objects([reference()]), query, Scope.WHOLE)
    return Chains(forest, query.names, lambda item: None), forest.targets[0]


def with_attribute(owner, name, value):
    setattr(owner, name, value)
    return owner


def in_array(token):
    array = np.empty((2, 2), dtype=object)
    array[1, 0] = token
    return array


def suspended(token):
    def steps(batch):
        yield

    generator = steps(token)
    next(generator)
    return generator


def stored_error(token):
    try:
        raise ValueError
    except ValueError as error:
        return error


def cached(token, maxsize):
    pending = [token]
    function = functools.lru_cache(maxsize)(lambda key: pending.pop())
    function(7)
    return function


HOLDERS = [
    (lambda t: t, "", ""),
    (lambda t: [0, {"loss": t}], "[1]['loss']", ""),
    (lambda t: {(1, "a"): (t,)}, "[(1, 'a')][0]", ""),
    (lambda t: {Box(): t}, "[<Box>]", ""),
    (lambda t: {t: 1}, ".<key>", ""),
    (lambda t: {t}, ".<member>", ""),
    (lambda t: collections.deque([0, t]), "[1]", ""),
    (lambda t: collections.OrderedDict(a=t), "['a']", ""),
    (lambda t: with_attribute(Box(), "kernel", t), ".kernel", ".kernel"),
    (lambda t: with_attribute(Box(), "log", [t]), ".log[0]", ".log"),
    (lambda t: with_attribute(Slotted(), "slot", t), ".slot", ".slot"),
    (lambda t: type("Class", (), {"shared": [t]}), ".shared[0]", ".shared"),
    (lambda t: with_attribute(threading.local(), "stack", [t]), ".stack[0]", ".stack"),
    (lambda t: with_attribute(Box(), "x", t).method, ".__self__.x", ".__self__.x"),
    (lambda t: lambda: t, ".<closure t>", ".<closure t>"),
    (lambda t: lambda seen=t: 0, ".__defaults__[0]", ".__defaults__"),
    (lambda t: functools.partial(print, t), ".args[0]", ".args"),
    (lambda t: cached(t, None), ".<cache>[7]", ""),
    (lambda t: cached(t, 8), ".<cache>", ""),
    (suspended, ".<local batch>", ""),
    (stored_error, ".__traceback__.tb_frame.<local token>", ""),
    (in_array, "[2]", ""),
    (lambda t: {"a": (in_array(t)[1:],)}, "['a'][0].base[2]", ""),
]


@pytest.mark.parametrize(("hold", "line", "holder"), HOLDERS, ids=[line for _, line, _ in HOLDERS])
def test_edge_names(app, hold, line, holder):
    token = Token()
    app.HELD, reference = hold(token), weakref.ref(token)
    del token
    chains, node = chains_to(reference)
    assert (chains.line(node), chains.holder(node)[0]) == (f"app.HELD{line}", f"app.HELD{holder}")
    assert chains.forest.excess[node] == 0


def test_a_chain_prints_as_a_tree_with_keys_as_text(app):
    app.HISTORY = [{"a\n\x1b[2J": Token()}]
    assert str(why_alive(app.HISTORY[0]["a\n\x1b[2J"])).splitlines() == [
        "app.HISTORY                list",
        "  [0]                      dict",
        "    ['a\\n\\x1b[2J']         Token",
    ]


def test_a_global_is_named_where_it_was_defined(app, monkeypatch):
    app.HISTORY = [Token()]
    monkeypatch.setitem(
        sys.modules, "a_test", with_attribute(types.ModuleType("a_test"), "HISTORY", app.HISTORY)
    )
    assert why_alive(app.HISTORY[0]).line == "app.HISTORY[0]"


def test_why_alive_falls_back_on_the_asker():
    mine = [Token()]
    chain = why_alive(mine[0])
    assert chain.line.endswith("test_why_alive_falls_back_on_the_asker().<local mine>[0]")
    chain = why_alive(Token())
    assert chain.line == "<nothing but this call>"


def test_a_local_of_another_thread():
    references, ready, stop = [], threading.Event(), threading.Event()

    def prefetch():
        batch = Token()
        references.append(weakref.ref(batch))
        ready.set()
        stop.wait()

    thread = threading.Thread(target=prefetch, name="loader")
    thread.start()
    try:
        ready.wait()
        chains, node = chains_to(references[0])
        assert list(chains.chain(node)) == [
            (f"{__name__}.prefetch()", "frame of prefetch(), running in thread 'loader'"),
            (".<local batch>", "Token"),
        ]
        assert chains.forest.excess[node] == 0
    finally:
        stop.set()
        thread.join()


def test_a_context_variable():
    variable = contextvars.ContextVar("batch")
    reset = variable.set(Token())
    reference = weakref.ref(variable.get())
    chains, node = chains_to(reference)
    assert chains.line(node).endswith(".<context variable batch>")
    del chains
    variable.reset(reset)
    assert reference() is None


def test_references_from_native_code_are_counted():
    token = Token()
    for _ in range(2):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(token))
    reference = weakref.ref(token)
    del token
    chains, node = chains_to(reference)
    assert list(chains.chain(node)) == [("<native Token>", "2 references unaccounted for")]
    for _ in range(2):
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(reference()))


def test_garbage_is_told_from_the_living_and_from_garbage_that_acts():
    gc.collect()
    gc.collect()
    gc.disable()
    try:
        token = Token()
        token.me, reference = token, weakref.ref(token)
        del token
        chains, node = chains_to(reference)
        assert (chains.forest.levels[node], chains.forest.garbage_acts) == (Level.NEVER, False)
        del chains
        weakref.finalize(reference(), len, "")
        assert chains_to(reference)[0].forest.garbage_acts
    finally:
        gc.enable()


def test_a_cut_edge_is_taken_last(app):
    app.KNOWN, app.OTHER = with_attribute(Box(), "cache", [Token()]), []
    query, reference = Query(), weakref.ref(app.KNOWN.cache[0])
    query.add_cut(app.KNOWN, app.KNOWN.cache, Level.LIBRARY)
    chains, node = chains_to(reference, query)
    assert (chains.forest.levels[node], chains.line(node)) == (Level.LIBRARY, "app.KNOWN.cache[0]")
    app.OTHER.append([[[reference()]]])
    chains, node = chains_to(reference, query)
    assert (chains.forest.levels[node], chains.line(node)) == (Level.HELD, "app.OTHER[0][0][0][0]")


def test_none_of_the_users_code_runs(app):
    calls = []

    def hostile(*args):
        calls.append(args[1:])
        raise RuntimeError

    methods = (
        "__repr__",
        "__str__",
        "__eq__",
        "__getattr__",
        "__getattribute__",
        "__iter__",
        "__len__",
        "__bool__",
    )
    members = {**dict.fromkeys(methods, hostile), "__class__": property(hostile), "__hash__": lambda self: 1}
    meta = type(
        "Meta",
        (type,),
        {"__repr__": hostile, "__getattr__": hostile, "__eq__": hostile, "__hash__": lambda c: 1},
    )
    node_type = meta("Hostile", (), {**members, "__dict__": property(hostile)})
    dict_type = meta("HostileDict", (dict,), {**members, "items": hostile})
    list_type = meta("HostileList", (list,), members)
    token, node, table, items = Token(), node_type(), dict_type(), list_type()
    list.append(items, token)
    dict.__setitem__(table, node_type(), items)
    object.__setattr__(node, "table", table)
    app.ROOT, app.DEAD = node, weakref.proxy(Box())
    assert why_alive(token).line == "app.ROOT.table[<Hostile>][0]"
    assert calls == []


def test_a_chain_a_million_deep_is_shown_by_its_ends(app):
    token = app.DEEP = Token()
    for _ in range(1_000_000):
        app.DEEP = [app.DEEP]
    chain = why_alive(token)
    assert chain.line == "app.DEEP" + "[0]" * 21 + "..." + "[0]" * 8
    assert ("...", "999971 more steps") in chain


@pytest.mark.skipif(sys.platform != "linux" or "LD_PRELOAD" in os.environ, reason="needs RLIMIT_AS")
def test_a_failed_allocation_is_a_memory_error_and_the_next_search_works():
    script = """
        import resource
        from leakcheck import why_alive
        HEAP = [[[]] for _ in range(1_000_000)]
        why_alive(HEAP)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**20, -1))
        try:
            why_alive(HEAP[0][0])
        except MemoryError:
            print("MemoryError")
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(why_alive(HEAP[0][0]).line)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert done.stdout == "MemoryError\n__main__.HEAP[0][0]\n", done.stderr


def test_the_interpreter_exits_cleanly_with_a_mark_open():
    script = "from leakcheck.heap.marks import open_mark; types = lambda: (list,)"
    script += "; a = open_mark(types); b = [open_mark(types)]; b.append(b)"
    done = subprocess.run([sys.executable, "-X", "dev", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_value_being_returned_from_a_with_block_is_accounted_for():
    class Looks:
        def __enter__(self):
            return self

        def __exit__(self, *error):
            query = Query()
            query.frame_level = lambda frame: Level.EXEMPT
            chains, node = chains_to(self.reference, query)
            seen.append((chains.forest.levels[node], chains.forest.excess[node]))

    def make(looks):
        token = Token()
        looks.reference = weakref.ref(token)
        return token

    def returns():
        with Looks() as looks:
            return make(looks)

    seen = []
    returns()
    assert seen == [(Level.EXEMPT, 0)]


def test_small_objects_that_are_neighbours_in_memory_stay_apart(app):
    class Bare:
        pass

    app.KEPT = [
        make() for _ in range(500) for make in (object, Bare, lambda: bytes(8), lambda: 2.0 * id(app))
    ]
    forest = search(Objects(app.KEPT), Query(), Scope.REACHABLE)
    assert {id(forest.objects[node]) for node in forest.targets} == set(map(id, app.KEPT))
    assert {forest.levels[node] for node in forest.targets} == {Level.HELD}


@pytest.mark.parametrize("order", "CF")
def test_the_object_fields_of_a_structured_array(app, order):
    inner = [("flag", "?"), ("pair", "O", (2,))]
    app.KEPT = np.zeros((2, 3), [("step", "i2"), (("title", "loss"), "O"), ("inner", inner, (2,))], order)
    app.KEPT["loss"][1, 1], app.KEPT["inner"]["pair"][1, 2, 1, 1] = Token(), Token()
    references = weakref.ref(app.KEPT["loss"][1, 1]), weakref.ref(app.KEPT["inner"]["pair"][1, 2, 1, 1])
    found = [chains_to(reference) for reference in references]
    assert [chains.line(node) for chains, node in found] == [
        "app.KEPT['loss'][4]",
        "app.KEPT['inner']['pair'][23]",
    ]
    assert found[1][0].forest.excess[found[1][1]] == 0


@pytest.mark.parametrize("is_in_the_cycle", [True, False])
def test_only_an_array_in_a_cycle_is_uncollectable(is_in_the_cycle):
    gc.disable()
    try:
        outer, inner = np.empty(2, object), np.empty(1, object)
        cycle = [outer]
        cycle.append(cycle)
        outer[0], outer[1], inner[0] = inner, cycle if is_in_the_cycle else None, Token()
        reference = weakref.ref(inner[0])
        del outer, inner, cycle
        chains, node = chains_to(reference)
        assert chains.line(node).startswith("<uncollectable ndarray>") == is_in_the_cycle
        del chains
    finally:
        gc.enable()
    gc.collect()
    assert (reference() is not None) == is_in_the_cycle
