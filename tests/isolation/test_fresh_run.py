"""Modules and fixtures behave as in a fresh run of that one test."""

from support.isolation_runs import RECORDER, assert_passed


def test_the_marker_and_the_decorator_choose_tests_classes_and_modules(runs, write):
    write(
        "test_some.py",
        """
        import unittest, leakcheck, pytest
        from leakcheck.isolation import current

        def test_ordinary(): assert current.options is None

        @pytest.mark.leakcheck_isolate
        def test_marked(): assert current.options

        @leakcheck.isolated
        @pytest.mark.parametrize("n", [1, 2])
        def test_decorated(n, tmp_path): assert current.options and tmp_path.is_dir()

        @pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.leakcheck_isolate)])
        def test_one_parameter(n): assert bool(current.options) == n

        @pytest.mark.leakcheck_isolate(timeout=100)
        class TestMarked:
            def test_inherits(self): assert current.options.timeout == 100
            @leakcheck.isolated(timeout=200)
            def test_overrides(self): assert current.options.timeout == 200

        @leakcheck.isolated(timeout=100)
        class TestDecorated:
            @pytest.mark.leakcheck_isolate(timeout=200)
            def test_overrides(self): assert current.options.timeout == 200
            def test_inherits(self): assert current.options.timeout == 100

        class Mixed(unittest.TestCase):
            @leakcheck.isolated
            def test_isolated(self): assert current.options
            def test_ordinary(self): assert current.options is None
        """,
    )
    write(
        "test_all.py",
        """
        import pytest
        pytestmark = pytest.mark.leakcheck_isolate
        def test(request): assert request.config.leakcheck_child
        """,
    )
    assert_passed(runs.pytest("--strict-markers"), 13)


def test_no_test_and_no_other_module_leaves_a_trace(runs, write):
    write("shared.py", "STATE = []")
    write("conftest.py", "import os\nos.environ['TIMES'] = os.environ.get('TIMES', '') + 'x'")
    write(
        "test_a.py",
        """
        import os, sys, shared
        shared.STATE.append("a was imported")
        os.environ["FROM_A"] = "1"
        def test_ordinary():
            shared.STATE.append("a ran")
            os.environ["FROM_TEST"] = "1"
            os.chdir("/")
        """,
    )
    write(
        "test_b.py",
        """
        import os, sys, pytest, shared
        @pytest.mark.leakcheck_isolate
        @pytest.mark.parametrize("n", range(2))
        def test(n):
            assert shared.STATE == [] and "test_a" not in sys.modules
            assert not {"FROM_A", "FROM_TEST", "FROM_CHILD"} & set(os.environ)
            assert os.environ["TIMES"] == "x" and os.path.exists("test_b.py")
            shared.STATE.append(n)
            os.environ["FROM_CHILD"] = "1"
        """,
    )
    assert_passed(runs.pytest(), 3)


def test_wide_fixtures_are_set_up_and_torn_down_in_each_process(runs, write):
    write(
        "conftest.py",
        """
        import pytest
        def note(config, text):
            with open("log", "a") as file:
                print("child" if getattr(config, "leakcheck_child", False) else "parent", text, file=file)
        def pytest_sessionstart(session): note(session.config, "starts")
        def pytest_sessionfinish(session): note(session.config, "finishes")
        @pytest.fixture(scope="session", autouse=True)
        def session(request, tmp_path_factory):
            tmp_path_factory.mktemp("once", numbered=False)
            note(request.config, "+session")
            yield
            note(request.config, "-session")
        @pytest.fixture(scope="module")
        def module(request):
            note(request.config, "+module")
            yield
            note(request.config, "-module")
        """,
    )
    write(
        "test_a.py",
        """
        import pytest
        def test_ordinary(module): pass
        @pytest.mark.leakcheck_isolate
        @pytest.mark.parametrize("n", range(2))
        def test_isolated(module, n): pass
        """,
    )
    write("test_b.py", "def test_ordinary(): pass")
    assert_passed(runs.pytest(), 4)
    one_child = ["child +session", "child +module", "child -module", "child -session"]
    assert (runs.folder / "log").read_text().splitlines() == [
        *["parent starts", "parent +session", "parent +module", "child starts"],
        *one_child * 2,
        *["parent -module", "parent -session", "child finishes", "parent finishes"],
    ]


def test_an_error_in_the_parents_teardown_is_reported(runs, write):
    write("conftest.py", RECORDER)
    write(
        "test_it.py",
        """
        import pytest
        @pytest.fixture(scope="module")
        def module():
            yield
            print("closing")
            raise KeyError("late")
        def test_ordinary(module): pass
        @pytest.mark.leakcheck_isolate
        def test_isolated(): pass
        """,
    )
    assert "2 passed, 1 error" in runs.pytest().stdout
    name, when, outcome, text, output = runs.reports()[-1]
    assert (name, when, outcome, output) == ("test_isolated", "teardown", "failed", "closing\n")
    assert "KeyError: 'late'" in text


def test_a_fork_gets_seeds_open_files_and_exit_handlers_right(runs, write):
    write("data.txt", "header\nbody\n")
    write(
        "test_seeded.py",
        """
        import atexit, os, random, tempfile, weakref, pytest
        random.seed(5)
        DATA = open("data.txt", "rb", buffering=0)
        DATA.readline()
        FOLDER = tempfile.TemporaryDirectory()
        atexit.register(lambda: print("module", file=open("exits", "a"), flush=True))
        KEPT = []

        @pytest.mark.parametrize("n", range(2))
        def test(n):
            assert random.random() == random.Random(5).random()
            assert DATA.read() == b"body\\n"
            assert os.path.isdir(FOLDER.name)
            atexit.register(lambda: print("test", file=open("exits", "a"), flush=True))
            KEPT.append(tempfile.TemporaryDirectory(prefix="kept"))
        """,
    )
    write(
        "test_unseeded.py",
        """
        import random, pytest
        @pytest.mark.parametrize("n", range(2))
        def test(n): print(random.random(), file=open("draws", "a"), flush=True)
        """,
    )
    assert_passed(runs.pytest("--leakcheck-isolate"), 4)
    assert (runs.folder / "exits").read_text().split() == ["test", "test", "module", "module"]
    assert len(set((runs.folder / "draws").read_text().split())) == 2
    assert not list(runs.scratch.glob("kept*"))


def test_numpy_draws_differ_unless_the_module_chose_them(runs, write):
    starts = {
        "untouched": "",
        "drawn": "np.random.rand(1000, 1000), random.random()",
        "seeded": "np.random.seed(3), random.seed(3), np.random.rand(), random.random()",
        "restored": "np.random.set_state(np.random.RandomState(3).get_state()), random.seed(3)",
    }
    for name, start in starts.items():
        write(
            f"test_{name}.py",
            f"""
            import random, numpy as np, numpy.random, pytest
            {start}
            @pytest.mark.parametrize("n", range(2))
            def test(n): print(np.random.rand(), random.random(), file=open("{name}", "a"), flush=True)
            """,
        )
    assert_passed(runs.pytest("--leakcheck-isolate"), 8)
    draws = {name: len(set((runs.folder / name).read_text().split())) for name in starts}
    assert draws == {"untouched": 4, "drawn": 4, "seeded": 2, "restored": 2}


def test_many_modules_in_turn_and_odd_paths(runs, write):
    names = [f"test_{n}.py" for n in range(5)]
    for name in names:
        write(name, "def test_a(): pass\ndef test_b(): pass")
    write("odd [1] \u00e9/test_odd.py", "def test_a(): pass")
    write("conftest.py", "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.name)")
    assert_passed(runs.pytest("--leakcheck-isolate"), 11)


def test_a_test_that_cannot_be_found_again_says_why(runs, write):
    write("conftest.py", RECORDER)
    write("test_a.py", "import builtins\nbuiltins.HELPER = 1")
    write("test_b.py", "HELPER\ndef test_needs_a(): pass")
    write(
        "test_c.py", "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_id(n): pass"
    )
    write(
        "test_d.py", "import builtins, os\nhasattr(builtins, 'HELPER') or os._exit(9)\ndef test_dies(): pass"
    )
    write("test_e.py", "def test_fine(): pass")
    assert "1 passed, 3 errors" in runs.pytest("--leakcheck-isolate").stdout
    needs, changes, dies = runs.failures().values()
    assert "cannot be collected on its own" in needs and "NameError" in needs
    assert "same name and parameter ids" in changes
    assert "imports test_d.py exited with status 9" in dies
