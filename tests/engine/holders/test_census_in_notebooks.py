"""`census()` in a real IPython kernel. Each command that it gives is run, and must free the memory."""

import ctypes
import json
import pickle
import re
import sys
import threading

import numpy as np
import pytest

from leakcheck import Report, census
from support.own_runtime import own_runtime

START = """
import json, pickle, weakref
import leakcheck, numpy as np, tensorflow as tf
WATCHED = []
def watched(item):
    WATCHED.append(weakref.ref(item))
    return item
def show(report):
    print(json.dumps([[f.holder, f.size, " ".join(f.notes), f.hint] for f in report.findings]))
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    from jupyter_client import KernelManager

    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(ip="127.0.0.1", connection_file=str(folder / "connection.json"))
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel(cwd=folder, extra_arguments=[f"--ipython-dir={folder}"])
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)

        def run(cell, fails=False):
            printed = []

            def note(message):
                if message["content"].get("name") == "stdout":
                    printed.append(message["content"]["text"])

            reply = client.execute_interactive(cell, output_hook=note, timeout=120, stop_on_error=False)
            assert reply["content"]["status"] == ("error" if fails else "ok"), reply["content"]
            return "".join(printed)

        run(START)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def alive(kernel):
    return int(kernel("print(sum(ref() is not None for ref in WATCHED))"))


def follow_the_hints(kernel, arguments=""):
    """Return what the census said."""
    assert alive(kernel)
    findings = json.loads(kernel(f"show(leakcheck.census({arguments}))"))
    for *_, hint in findings:
        for command in re.findall(r"`(.+?)`", hint):
            kernel(command)
    assert not alive(kernel), findings
    return json.dumps(findings)


def test_an_output_and_the_last_traceback(kernel):
    kernel("big = watched(tf.ones([64])); big")
    kernel("del big")
    kernel(
        "def evaluate():\n    acts = watched(tf.ones([128]))\n    raise ValueError\nevaluate()", fails=True
    )
    said = follow_the_hints(kernel)
    assert re.search(r"Out\[(\d+)\], _, _\1\.", said) and "sys.last_traceback" in said


def test_every_variable_that_shares_a_tensor(kernel):
    kernel("a = b = watched(tf.ones([8])); box = {'k': [a]}; module = tf.Module(); module.x = a; other = [1]")
    said = follow_the_hints(kernel)
    assert "a, b, " in said and "box" in said and "module" in said and "other" not in said


def test_many_outputs_and_what_a_reset_leaves_behind(kernel):
    for _ in range(8):
        kernel("watched(tf.ones([8]) * 2)")
    commands = re.findall(r"`(.+?)`", kernel("print(*leakcheck.census().notes)"))
    assert commands[-1] == "%reset -f out" and alive(kernel) == 8
    for command in commands:
        kernel(command)
    assert not alive(kernel)
    kernel("watched(tf.ones([8]) * 2)")
    kernel("%reset -f out")
    if alive(kernel):  # some versions of IPython keep a hidden copy
        follow_the_hints(kernel)


def test_a_library_that_keeps_it_too_is_named_and_no_promise_is_made(kernel):
    kernel("pickle.stowed = mine = tf.ones([8])")
    ((_, _, notes, hint),) = json.loads(kernel("show(leakcheck.census())"))
    assert "pickle.stowed" in notes and "stays alive until pickle.stowed" in hint
    kernel("del pickle.stowed, mine")


def test_since_shows_what_a_cell_added_and_keeps_nothing_alive(kernel):
    kernel("history = [watched(tf.ones([256]))]; old = watched(tf.ones([512])); before = leakcheck.census()")
    assert json.loads(kernel("show(leakcheck.census(since=before))")) == []
    kernel("history.append(watched(tf.ones([256]) * 2)); renamed = old; del old")
    (gain,) = json.loads(kernel("show(leakcheck.census(since=before))"))
    assert gain[:2] == ["__main__.history", 1024]
    follow_the_hints(kernel)


def test_host_adds_arrays_and_their_gain(kernel):
    kernel("frames = [watched(np.ones(2**18)) for n in range(4)]; still = watched(np.ones(2**19))")
    assert json.loads(kernel("show(leakcheck.census())")) == []
    kernel("before = leakcheck.census(host=True); frames.append(watched(np.ones(2**19)))")
    (gain,) = json.loads(kernel("show(leakcheck.census(host=True, since=before))"))
    assert gain[:2] == ["__main__.frames", pytest.approx(2**22, rel=0.01)]
    kernel("watched(np.ones(2**19))")
    assert "%xdel frames" in follow_the_hints(kernel, "host=True")


def test_outside_ipython_the_command_is_plain_python(python):
    code = """if True:
        import re, weakref, leakcheck, tensorflow as tf
        x = tf.ones([8]); box = [x]; watch = weakref.ref(x)
        (command,) = re.findall("`(.+?)`", leakcheck.census().findings[0].hint)
        exec(command)
        print(command, watch())
    """
    result = python("-c", code)
    assert result.stdout == "del x, box None\n", result.stderr


def test_wrong_arguments_are_clear_errors():
    with pytest.raises(TypeError, match="host is True or False, not str"):
        census(host="yes")
    with pytest.raises(TypeError, match=r"earlier census\(\), not int"):
        census(since=3)
    with pytest.raises(ValueError, match="the very report"):
        census(since=pickle.loads(pickle.dumps(Report("copy", is_census=True))))


@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_a_census_lists_data_that_a_thread_keeps_and_says_what_it_cannot_list():
    done, before = threading.Event(), census(host=True)
    threading.Thread(target=lambda rows: done.wait(), args=(np.ones(2**23),), daemon=True).start()
    report = census(host=True, since=before)
    assert report.findings[0].retained == pytest.approx(2**26, rel=0.05) and report.notes == ()

    before = census(host=True)
    unweighed = ctypes.create_string_buffer(b"x" * 2**26)
    assert "that no listed holder has" in census(host=True, since=before).notes[0]
    del unweighed
    assert census(host=True, since=before).notes == ()
