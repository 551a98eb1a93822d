import sys

import tensorflow as tf

from leakcheck.engine.holders.snapshot import Snapshot
from leakcheck.engine.options import Options
from leakcheck.heap.checker_refs import Objects


def test_a_snapshot_stays_out_of_libraries_until_asked(monkeypatch):
    monkeypatch.setattr(sys.modules["json"], "far", [tf.ones([2])], raising=False)
    near = tf.ones([2])
    unplaced = set(map(id, Snapshot(Options(), Objects([near, *sys.modules["json"].far])).rest))
    assert id(sys.modules["json"].far[0]) in unplaced
    assert id(near) not in unplaced
