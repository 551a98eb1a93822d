import contextlib
import ctypes
import datetime
import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.protobuf.bfc_memory_map_pb2 import MemoryDump

from leakcheck.meters.reading import Change
from leakcheck.tf import _device
from leakcheck.tf.memory import exact, runtime
from leakcheck.tf.memory.meter import Meter
from support.own_runtime import own_runtime

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the exact reader steps aside elsewhere")
chunks = st.dictionaries(
    st.integers(1, 2**64 - 1),
    st.tuples(st.integers(1, 2**40), st.integers(0, 999), st.booleans()),
    max_size=9,
)


def dump_of(chunks, miscount=0):
    dump = MemoryDump(allocator_name="test")
    dump.stats.fragmentation_metric = 0.5
    dump.stats.bytes_in_use = miscount
    for address, (requested, slack, in_use) in chunks.items():
        dump.chunk.add(
            address=address, size=requested + slack, requested_size=requested, in_use=in_use, bin=-1
        )
        dump.stats.bytes_in_use += (requested + slack) * in_use
    return dump.SerializeToString()


def live(chunks):
    return {(address, requested) for address, (requested, _, in_use) in chunks.items() if in_use}


def proved(device):
    with tf.device(device):
        tf.identity(tf.range(3.0))
    (meter := Meter(device)).prove()
    return meter


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(chunks, chunks, chunks)
def test_a_map_reads_what_protobuf_wrote(shared, first, second):
    first, second = {**first, **shared}, {**second, **shared}
    one, other = _device.MemoryMap(dump_of(first)), _device.MemoryMap(dump_of(second))
    assert one.count == len(live(first))
    assert one.requested == sum(size for _, size in live(first))
    assert one.minus(other) == sorted(live(first) - live(second))


@pytest.mark.parametrize(
    ("dump", "words"),
    [
        (dump_of({8: (100, 156, True)}, miscount=256), "hold 256 bytes, but the allocator counts 512"),
        (dump_of({8: (100, -1, True)}), "does not fit"),
        (dump_of({8: (100, 156, True)})[:-1], "cut short"),
        (b"\x0b", "unknown type"),
        (b"\xff" * 11, "overlong"),
    ],
    ids=range(5),
)
def test_a_map_that_does_not_add_up_is_doubted(dump, words):
    with pytest.raises(_device.Doubt, match=words):
        _device.MemoryMap(dump)


def test_a_damaged_map_is_doubted_or_consistent():
    whole, rng, doubted = dump_of({n << 20: (n, 9, n % 2 == 0) for n in range(1, 9)}), random.Random(0), 0
    for _ in range(3000):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        try:
            memory_map = _device.MemoryMap(bytes(damaged))
        except _device.Doubt:
            doubted += 1
        else:
            assert memory_map.requested <= memory_map.in_chunks
    assert doubted > 500


@on_linux
def test_the_extension_neither_links_nor_loads_tensorflow():
    code = """if True:
        from leakcheck.tf import _device
        try:
            _device.cpu_allocator()
        except _device.Doubt as doubt:
            print(doubt, "libtensorflow" in open("/proc/self/maps").read())
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout == "TensorFlow is not loaded False\n"


@own_runtime(gpu=True, LEAKCHECK_READER=None, FAKE_GPU_MIB="64", TF_CPU_BFC_MEM_LIMIT_IN_MB="300")
def test_exact_bytes_and_statistics_agree_with_the_public_figure():
    assert exact.allocator_of("CPU:0").statistics().limit == 300 << 20
    assert not runtime.is_running()
    runtime.start()
    assert exact.allocator_of("GPU:1").statistics().limit == 64 << 20
    for device in ("CPU:0", "GPU:0", "GPU:1"):
        meter = proved(device)
        before = meter.read()
        with tf.device(device):
            kept = tf.identity(tf.range(1001.0))
        allocator = _device.allocator_of(runtime.handle(), device)
        assert meter.reader == "exact"
        assert "BFCAllocator" in allocator.class_name
        assert 4004 in dict(Change.between(before, meter.read()).made).values()
        statistics, public = allocator.statistics(), tf.config.experimental.get_memory_info(device)
        assert (statistics.in_use, statistics.peak) == (public["current"], public["peak"])
        del kept
    assert _device.cpu_allocator().address == _device.allocator_of(runtime.handle(), "CPU:0").address


@own_runtime(gpu=True, LEAKCHECK_READER=None, FAKE_GPU_BFC="0", TF_CPU_ALLOCATOR_USE_BFC=None)
def test_the_reader_checks_types_before_it_calls():
    runtime.start()
    for handle, device, words in [
        (runtime.handle(), "GPU:0", "PluggableDeviceSimpleAllocator, which lists no allocations"),
        (runtime.handle(), "CPU:0", "which lists no allocations"),
        (runtime.handle(), "GPU:7", "no device GPU:7"),
        (datetime.datetime_CAPI, "CPU:0", "the capsule holds a datetime"),
    ]:
        with pytest.raises(_device.Doubt, match=words):
            _device.allocator_of(handle, device)


@own_runtime(gpu=True, LEAKCHECK_READER=None)
def test_the_reader_steps_aside_where_it_is_untried_unless_asked():
    runtime.start()
    for untried, words in [
        (mock.patch.object(tf, "__version__", "2.99.0"), "TensorFlow 2.99.0"),
        (mock.patch.object(exact, "TRIED_PLATFORMS", ("linux riscv64",)), "tried on linux"),
        (mock.patch.object(runtime, "is_plugged_in", lambda device: False), "CUDA"),
    ]:
        with untried:
            meter = proved("GPU:0")
            assert meter.reader == "public"
            assert words in meter.why_public
            assert meter.read().map is None
            with mock.patch.dict(os.environ, LEAKCHECK_READER="exact"):
                assert proved("GPU:0").reader == "exact"
    with mock.patch.dict(os.environ, LEAKCHECK_READER="fast"), pytest.raises(ValueError, match="auto, exact"):
        exact.choice()


@own_runtime(gpu=True, LEAKCHECK_READER=None)
def test_a_reader_that_disagrees_or_doubts_gives_way_to_the_public_figure():
    runtime.start()
    other = exact.allocator_of("GPU:1")
    with mock.patch.object(exact, "allocator_of", lambda device: other):
        assert proved("GPU:0").why_public == "the exact reader disagrees with get_memory_info"

    meter = proved("GPU:0")
    before = meter.read()
    with tf.device("GPU:0"):
        kept = tf.constant([1.0, 2.0])
    with mock.patch.object(_device.Allocator, "memory_map", side_effect=_device.Doubt("torn")):
        change = Change.between(before, meter.read())
    assert (meter.reader, meter.why_public, change.nbytes, change.exact) == ("public", "torn", 256, False)
    del kept


@on_linux
@own_runtime
def test_the_reader_keeps_no_memory_of_its_own():
    def resident():
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def read(times):
        for _ in range(times):
            allocator = _device.allocator_of(runtime.handle(), "CPU:0")
            assert len(allocator.memory_map().minus(_device.MemoryMap())) >= len(kept)

    kept = [tf.range(n + 2) for n in range(100)]
    read(100)
    before = resident()
    read(5000)  # one lost dump a reading would come to 50 MB
    assert resident() - before < 1 << 20
