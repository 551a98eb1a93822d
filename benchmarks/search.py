"""The path search and the census beside their peers, and how they grow with the heap. Memory needs Linux."""

import contextlib
import gc
import re
import statistics
import sys
import types
from pathlib import Path

from timing import header, seconds, show  # isort: skip  it quietens TensorFlow

import keras
import objgraph
import tensorflow as tf

import leakcheck

app = sys.modules["app"] = types.ModuleType("app")


def by_isinstance():
    wanted = (tf.Tensor, tf.Variable, tf.Graph)
    return [item for item in gc.get_objects() if isinstance(item, wanted)]


def failing(holders):
    """Return a test that leaves one tensor under each of so many globals."""

    @leakcheck.assert_no_new_tensors
    def test():
        vars(app).update({f"holder{n}": [tf.constant([n])] for n in range(holders)})

    def run():
        with contextlib.suppress(leakcheck.LeakError):
            test()

    return run


def resident(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def extra_memory(function):
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's own peak
    before = resident("VmRSS")
    function()
    return resident("VmHWM") - before


def main():
    app.MODEL = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8)])
    app.MODEL.compile("adam", "mse")
    app.MODEL.fit(tf.ones([8, 8]), tf.ones([8, 8]), verbose=0)
    gc.collect()
    count = len(gc.get_objects())
    print(f"TensorFlow {tf.__version__}, {count:,} tracked objects")
    header("peer")

    def weight():
        return app.MODEL.layers[0].kernel.value

    theirs = seconds(lambda: objgraph.find_backref_chain(weight(), objgraph.is_proper_module), 3)
    show("why_alive, against objgraph", seconds(lambda: leakcheck.why_alive(weight()), 9), theirs, 30)
    theirs = seconds(by_isinstance, 9)
    show("census() after a fit, against isinstance", seconds(leakcheck.census, 9), theirs, 5)
    keras.far = tf.ones([2])
    show("  when a library holds a tensor too", seconds(leakcheck.census, 9), theirs, 5)
    del keras.far
    sides = failing(1), failing(1000), lambda: [tf.constant([n]) for n in range(1000)]
    rounds = [[seconds(side, 1) for side in sides] for _ in range(31)]  # interleaved, to meet the same noise
    one, many, body = map(statistics.median, zip(*rounds, strict=True))
    show("1,000 holders, against one", many - body, one, 2, at_most=True)

    app.BALLAST = [{"items": [n]} for n in range((4_000_000 - count) // 2)]
    gc.collect()
    large = len(gc.get_objects())
    keras.far = tf.ones([2])  # a holder in the user's modules is found without searching the whole heap
    each = extra_memory(leakcheck.census) / large
    del keras.far
    print(f"At {large:,} objects the search takes {each:.1f} bytes an object (target < 64)")
    show(
        "failing test there, against the small heap",
        seconds(failing(1), 5),
        one,
        round(large / count),
        at_most=True,
    )


if __name__ == "__main__":
    main()
