"""Each run here pays for a server's import of TensorFlow, so each shows several things."""

import shutil
from pathlib import Path

import pytest

from leakcheck import Report
from support import fake_gpu
from support.isolation_runs import RECORDER, assert_passed

EXAMPLE = Path(__file__).parents[2] / "examples" / "test_out_of_memory.py"

WORK = """
import os, sys, leakcheck, pytest
import numpy as np
import tensorflow as tf
IMPORTER = os.getpid()

def work():
    x = tf.ones([256, 256])
    assert float(tf.function(tf.matmul)(x, x @ x)[0, 0]) == 256 ** 2
"""


@pytest.mark.slow
def test_the_out_of_memory_pair_passes_in_both_orders(runs, write, python):
    shutil.copy(EXAMPLE, runs.folder / "test_forward.py")
    write(
        "test_reverse.py",
        """
        import tensorflow as tf
        import test_forward as example

        def test_without_a_cap_the_plain_model_gives_the_same_gradient():
            plain = example.gradient(tf.function(example.block))
            checkpointed = example.gradient(tf.recompute_grad(tf.function(example.block)))
            tf.debugging.assert_near(plain, checkpointed)

        test_fits = example.test_its_checkpointed_twin_fits
        test_does_not = example.test_the_plain_model_runs_out_of_memory
        """,
    )
    assert_passed(runs.pytest(python=python), 5)


@pytest.mark.slow
def test_devices_and_the_fall_backs(runs, write, python):
    write("conftest.py", RECORDER)
    write(
        "test_clean.py",
        WORK
        + """
def test_the_parent_starts_its_runtime(): work()

@leakcheck.isolated
@pytest.mark.parametrize("threads", [1, 2])
def test_configures_for_itself(threads):
    assert IMPORTER != os.getpid()
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    work()
    assert float(tf.function(tf.tanh, jit_compile=True)(tf.zeros([]))) == 0
    print(np.random.rand())

@pytest.mark.parametrize(
    "n", [pytest.param(n, marks=pytest.mark.leakcheck_isolate(logical_devices=n)) for n in (2, 3)]
)
def test_mirrored(n):
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices())
    assert float(strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), axis=None)) == n

@leakcheck.isolated(device_type="GPU", logical_devices=2)
def test_no_gpu(): pass

@leakcheck.isolated(device_type="GPU", logical_devices=2)
@pytest.mark.skip
def test_no_gpu_but_skipped(): pass
""",
    )
    each_imports = """
@leakcheck.isolated(timeout=200)
@pytest.mark.parametrize("n", range(2))
def test(n):
    assert IMPORTER == os.getpid()
    work()
"""
    configured_first = """
@leakcheck.isolated(memory_limit="32.5MiB", logical_devices=2)
def test_configured():
    assert len(tf.config.list_logical_devices()) == 2
    assert os.environ["TF_CPU_BFC_MEM_LIMIT_IN_MB"] == "32"
"""
    write("test_op.py", WORK + "work()" + each_imports + configured_first)
    write("test_session.py", WORK + "tf.compat.v1.Session(graph=tf.Graph())" + each_imports)
    write(
        "test_listing.py", WORK + "tf.config.list_physical_devices('GPU')" + each_imports + configured_first
    )
    write(
        "test_seeded.py",
        WORK
        + """
np.random.seed(3)
@leakcheck.isolated
def test(): assert np.random.rand() == np.random.RandomState(3).rand()
""",
    )
    write(
        "test_allocator_made_early.py",
        WORK
        + """
from leakcheck.tf.memory import exact
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
try:
    exact.allocator_of("CPU:0")
except exact.SteppedAside:
    pytest.skip("no native reader", allow_module_level=True)
@leakcheck.isolated(memory_limit="8MiB")
def test_uncapped(): pass
""",
    )
    runs.env["CUDA_VISIBLE_DEVICES"] = ""
    run = runs.pytest(python=python)
    failures = runs.failures()
    assert "sees no GPU" in failures.pop(("test_no_gpu", "setup")), run.stdout
    if any(name == "test_uncapped" for name, *_ in runs.reports()):
        assert "8.0 MiB did not take effect on CPU:0" in failures.pop(("test_uncapped", "setup"))
    assert not failures and "14 passed" in run.stdout, run.stdout
    for said in (
        "test_op.py started TensorFlow's runtime",
        "test_session.py started",
        "test_listing.py listed",
    ):
        assert run.stdout.count(f"leakcheck: Loading {said}") == 1
    assert run.stdout.count("leakcheck: Loading") == 3
    draws = {out for name, when, _, _, out in runs.reports() if "for_itself" in name and when == "call"}
    assert len(draws) == 2


@pytest.mark.slow
def test_caps_on_a_gpu_under_tf_test_main(runs, write, python):
    """The fake GPU ignores `memory_limit` and enforces its own size, so the proof can come out both ways."""
    script = write(
        "test_it.py",
        f"""
        import os, leakcheck
        import tensorflow as tf
        from absl.testing import parameterized
        from tensorflow.python.framework import combinations
        from leakcheck.isolation import current
        {fake_gpu.loader().strip()}
        if os.path.exists("public"):
            os.environ["LEAKCHECK_READER"] = "public"

        KEPT = []

        class T(tf.test.TestCase):
            @leakcheck.isolated
            @leakcheck.assert_no_new_tensors
            def test_0_leak(self): KEPT.append(tf.ones([4]) * 2)

            @leakcheck.assert_no_new_tensors
            @leakcheck.isolated
            def test_0_no_leak(self): [].append(tf.ones([4]) * 2)

            @leakcheck.isolated(memory_limit="16MiB")
            def test_a_capped(self):
                self.assertLen(tf.config.list_logical_devices("GPU"), 1)
                self.assertTrue(os.path.isdir(self.get_temp_dir()))

            @leakcheck.isolated(memory_limit="8MiB")
            def test_b_cap_ignored(self): pass

            @leakcheck.isolated(memory_limit="8MiB", device_type="CPU")
            def test_c_cpu_instead(self):
                self.assertEqual(tf.config.list_logical_devices("GPU"), [])

            @leakcheck.isolated
            def test_d_all_gpus(self):
                self.assertLen(tf.config.list_logical_devices("GPU"), 2)
                open("public", "w").close()  # from here on, the proof is an allocation

            @leakcheck.isolated(memory_limit="4MiB")
            def test_e_cap_ignored(self): pass

            @leakcheck.isolated(memory_limit="16MiB")
            def test_f_capped(self):
                for gpu in tf.config.list_physical_devices("GPU"):
                    tf.config.experimental.set_memory_growth(gpu, True)
                self.assertLess(tf.config.experimental.get_memory_info("GPU:0")["peak"], 2**20)

            @leakcheck.isolated(memory_limit="20MiB")
            def test_g_cap_out_of_reach(self): pass

        class Generated(parameterized.TestCase):
            def setUp(self): assert current.options

            @combinations.generate(combinations.combine(mode=["graph"]))
            @leakcheck.isolated
            def test(self): assert not tf.executing_eagerly()

        if __name__ == "__main__":
            tf.test.main()
        """,
    )
    run = python(script, cwd=runs.folder, env=runs.env | {"FAKE_GPU_MIB": "16"}, timeout=600)
    runs.assert_nothing_left()
    output = run.stdout + run.stderr
    assert "Ran 11 tests" in output and "FAILED (failures=1, errors=3, skipped=1)" in output, output
    assert "LeakError: " in output and ".KEPT" in output
    assert "8.0 MiB did not take effect on GPU:0: its allocator's limit is 16.0 MiB" in output
    assert "4.0 MiB did not take effect on GPU:0: it allocated more than that" in output
    assert "20.0 MiB did not take effect on GPU:0: not even 19.0 MiB fits there" in output


@pytest.mark.slow
def test_leak_checks_report_the_same_from_a_child_of_an_xdist_worker(runs, write, python):
    write(
        "test_it.py",
        WORK
        + """
HISTORY, CACHE = [], {}
capped = leakcheck.isolated(memory_limit="64MiB") if os.environ["ISOLATE"] else lambda test: test

def test_ordinary_leak(): CACHE["x"] = tf.ones([8]) * 2
@capped
def test_leak(): HISTORY.append(tf.ones([64, 64]) * 2)
@capped
def test_clean_twin(tmp_path): HISTORY.append(float(tf.ones([]) * 2)); work()
def test_ordinary_clean(): work()
""",
    )

    def findings(*args):
        run = runs.pytest("--leakcheck", "--leakcheck-json=out.json", *args, python=python)
        assert "2 failed, 2 passed" in run.stdout and "test_leak left 1 tensor alive" in run.stdout, (
            run.stdout
        )
        return sorted(Report.load(runs.folder / "out.json").findings, key=lambda finding: finding.holder)

    runs.env["ISOLATE"] = ""
    in_place = findings()
    runs.env["ISOLATE"] = "1"
    assert findings("-pxdist.plugin", "-n1") == in_place
    assert [finding.holder for finding in in_place] == ["test_it.CACHE", "test_it.HISTORY"]


@pytest.mark.slow
def test_a_main_script_is_the_same_in_a_child(runs, write, python):
    script = write(
        "script.py",
        """
        import keras, leakcheck
        import tensorflow as tf
        from leakcheck.tf.startup import process

        KEPT = []

        class Result(list): pass

        def look():
            started = process.started()
            try:
                with leakcheck.assert_no_new_tensors():
                    KEPT.append(tf.ones([3]) * 2)
            except leakcheck.LeakError as error:
                holders = [(each.holder, each.fingerprint) for each in error.report.failures]
            modes = tf.executing_eagerly(), tf.config.functions_run_eagerly(), tf.compat.v1.resource_variables_enabled()
            return Result([started, *holders, modes, keras.config.dtype_policy().name])

        @leakcheck.isolated
        def look_in_a_child(): return look()

        if __name__ == "__main__":
            with tf.Graph().as_default():
                assert look_in_a_child()[-2:] == [(True, False, True), "float32"]
            tf.compat.v1.disable_eager_execution()
            tf.compat.v1.disable_resource_variables()
            tf.config.run_functions_eagerly(True)
            keras.config.set_dtype_policy("mixed_float16")
            there, here = look_in_a_child(), look()
            assert type(there) is Result and there[1:] == here[1:], (there, here)
            assert there[0] is None and here[1][0] == "__main__.KEPT", there
            assert here[-2:] == [(False, True, False), "mixed_float16"], here
        """,
    )
    run = python(script, cwd=runs.folder, env=runs.env, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
