"""When the server imports TensorFlow, and under which variables. A package of that name records both."""

import pytest

from support.isolation_runs import assert_passed


@pytest.fixture
def imports(runs, write):
    write("tensorflow/part.py", "")
    write(
        "tensorflow/__init__.py",
        """
        import os
        from . import part
        __version__ = "0"
        PID, ONEDNN = os.getpid(), os.environ.get("TF_ENABLE_ONEDNN_OPTS")
        with open("imports", "a") as file:
            print(PID, file=file)
        """,
    )
    runs.env.pop("TF_ENABLE_ONEDNN_OPTS", None)
    return lambda: len((runs.folder / "imports").read_text().split())


def test_it_is_imported_once_in_the_parent_and_once_in_the_server(runs, write, imports):
    write("conftest.py", "import os\nos.environ['TF_ENABLE_ONEDNN_OPTS'] = '0'")
    for name in "abc":
        write(f"test_{name}.py", "import tensorflow as tf\ndef test(): assert tf.ONEDNN == '0'")
    assert_passed(runs.pytest("--leakcheck-isolate"), 3)
    assert imports() == 2


def test_it_is_not_imported_for_tests_that_do_not_use_it(runs, write, imports):
    write("test_it.py", "import sys\ndef test(): assert 'tensorflow' not in sys.modules")
    assert_passed(runs.pytest("--leakcheck-isolate"), 1)
    assert not (runs.folder / "imports").exists()


def test_each_module_gets_it_as_its_own_variables_ask(runs, write, imports):
    for name, value in {"a": "0", "b": None, "c": "1", "d": "0"}.items():
        setting = f"os.environ['TF_ENABLE_ONEDNN_OPTS'] = {value!r}" if value else ""
        write(
            f"test_{name}.py",
            f"import os\n{setting}\nimport tensorflow as tf\ndef test(): assert tf.ONEDNN == {value!r}",
        )
    assert_passed(runs.pytest("--leakcheck-isolate"), 4)
    assert imports() == 4


def test_an_import_inside_the_tests_is_paid_for_twice_only(runs, write, imports):
    write(
        "test_it.py", "import pytest\n@pytest.mark.parametrize('n', range(5))\ndef test(n): import tensorflow"
    )
    assert_passed(runs.pytest("--leakcheck-isolate"), 5)
    assert imports() == 2


def test_fresh_lets_a_test_import_it_for_itself(runs, write, imports):
    write(
        "test_it.py",
        """
        import os, leakcheck
        def test_ordinary(): import tensorflow
        @leakcheck.isolated(fresh=True)
        def test():
            os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
            import tensorflow as tf
            assert (tf.PID, tf.ONEDNN) == (os.getpid(), "1")
        """,
    )
    assert_passed(runs.pytest(), 2)


def test_an_import_that_starts_something_means_an_interpreter_each(runs, write, imports):
    write(
        "tensorflow/part.py",
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()",
    )
    write(
        "test_it.py",
        "import os, tensorflow as tf\ndef test_a(): assert tf.PID == os.getpid()\ntest_b = test_a",
    )
    run = runs.pytest("--leakcheck-isolate")
    assert_passed(run, 2)
    assert run.stdout.count("fresh interpreter, because importing TensorFlow started the thread") == 1
