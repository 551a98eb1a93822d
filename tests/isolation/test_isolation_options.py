import inspect

import pytest

from leakcheck import isolated
from leakcheck.isolation.options import MARK, IsolationOptions, parse_options
from leakcheck.pytest_plugin.isolation.markers import DECORATED
from support.isolation_runs import RECORDER, assert_passed


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"memory_limit": 64}, ValueError, "is a unit missing"),
        ({"memory_limit": "lots"}, ValueError, "memory_limit='lots' is not a size"),
        ({"memory_limit": 1.5}, TypeError, "memory_limit cannot be a float"),
        ({"logical_devices": 0}, ValueError, "between 1 and"),
        ({"logical_devices": True}, TypeError, "must be an int"),
        ({"device_type": "TPU"}, ValueError, '"CPU" or "GPU"'),
        ({"timeout": 0}, ValueError, "positive"),
        ({"timeout": float("nan")}, ValueError, "positive"),
        ({"timeout": "1"}, TypeError, "number of seconds"),
        ({"fresh": "yes"}, TypeError, "True or False"),
        ({"limit": "1MiB"}, TypeError, "no option 'limit': the options are memory_limit"),
    ],
)
def test_a_bad_option_is_refused_at_decoration(given, error, words):
    with pytest.raises(error, match=words):
        isolated(**given)


def test_a_size_without_its_keyword_is_refused():
    with pytest.raises(TypeError, match="keyword options only"):
        isolated("64MiB")


def test_a_generator_is_refused():
    def test():
        yield

    with pytest.raises(TypeError, match="a generator"):
        isolated(test)


def test_the_nearer_option_wins_and_the_rest_is_inherited():
    inner, outer = (
        parse_options(timeout=1, fresh=False),
        parse_options(timeout=9, fresh=True, memory_limit="2MiB"),
    )
    assert inner.over(outer) == IsolationOptions(memory_limit=2 << 20, timeout=1, fresh=False)


def test_the_wrapper_looks_like_the_test():
    async def test(a, b=1):
        """Words."""

    wrapper = isolated(timeout=1)(isolated(device_type="cpu")(test))
    assert (wrapper.__name__, wrapper.__doc__) == ("test", "Words.")
    assert inspect.getfullargspec(wrapper).args == ["a", "b"]
    assert inspect.iscoroutinefunction(wrapper)
    assert (
        getattr(wrapper, DECORATED)
        == getattr(wrapper, MARK)
        == IsolationOptions(device_type="CPU", timeout=1)
    )


def test_a_bad_marker_fails_its_own_test_only(runs, write):
    write("conftest.py", RECORDER)
    write(
        "test_it.py",
        """
        import pytest
        @pytest.mark.leakcheck_isolate(memory="1MiB")
        def test_bad(): pass
        def test_good(): pass
        """,
    )
    assert "1 passed, 1 error" in runs.pytest().stdout
    assert "no option 'memory'" in runs.failures()["test_bad", "setup"]


@pytest.mark.parametrize("option", ["--leakcheck-isolate-timeout=-1", "-oleakcheck_isolate=perhaps"])
def test_a_bad_setting_is_a_usage_error(runs, option):
    run = runs.pytest(option)
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert "ERROR: leakcheck_isolate" in run.stdout


def test_each_flag_is_an_ini_key(runs, write):
    write(
        "pytest.ini", "[pytest]\nleakcheck_isolate=1\nleakcheck_isolate_fresh=1\nleakcheck_isolate_timeout=77"
    )
    write(
        "test_it.py",
        """
        from leakcheck.isolation import current
        def test(): assert (current.options.fresh, current.options.timeout) == (True, 77)
        """,
    )
    assert_passed(runs.pytest(), 1)


def test_a_run_that_isolates_nothing_loads_nothing(runs, write):
    write(
        "test_it.py",
        """
        import sys

        def test():
            loaded = set(sys.modules)
            import leakcheck
            assert leakcheck.isolated.__module__ in set(sys.modules) - loaded
            assert not loaded & {"tensorflow", "msgspec", "psutil"}
            assert all(name.startswith("leakcheck.pytest_plugin") for name in loaded if name.startswith("leakcheck."))
        """,
    )
    assert_passed(runs.pytest(), 1)
