import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
REGISTRY = "tensorflow.python.framework.ops.gradient_registry"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the allocator hooks need Linux")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "holder", "hint"),
    [
        ("loss_history", "loss_history.HISTORY", "float(tf.reduce_mean(loss))"),
        ("retracing", "retracing.decay", "traced 8 times"),
        pytest.param("seeded_random", "<kernel cache>", "inside one tf.function", marks=on_linux),
    ],
)
def test_each_leak_is_found_and_its_fix_is_clean(report, name, holder, hint):
    leaky, fixed = (report(f"{EXAMPLES / name}.py:{side}", "--repeat", "6") for side in ("leaky", "fixed"))
    assert (leaky.returncode, list(leaky.kinds)) == (1, [holder]), leaky.stdout + leaky.stderr
    assert hint in leaky.report.findings[0].hint
    assert (fixed.returncode, fixed.kinds, fixed.report.unmeasured) == (0, {}, ()), (
        fixed.stdout + fixed.stderr
    )


@pytest.mark.slow
def test_swish_models_stay_in_the_gradient_registry(report):
    swish = report(EXAMPLES / "swish_search.py", "--trials", "6")
    assert swish.returncode == 0, swish.stdout + swish.stderr
    (finding,) = [finding for finding in swish.report.findings if finding.kind != "live"]
    assert (finding.kind, finding.holder) == ("library", REGISTRY)
    assert "x * tf.sigmoid(x)" in finding.hint and finding.count >= 6


@pytest.mark.slow
def test_swish_written_as_plain_ops_leaves_nothing(report, python):
    version = python("-c", "import tensorflow; print(tensorflow.__version__)").stdout
    if int(version.split(".")[1]) < 22:
        pytest.skip("in older TensorFlows every fit leaves its graphs in the registry, with any activation")
    fixed = report(EXAMPLES / "swish_search.py", "--trials", "6", "--fixed")
    assert (fixed.returncode, fixed.report.unmeasured) == (0, ())
    assert set(fixed.kinds.values()) <= {"live"} and REGISTRY not in fixed.kinds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "link", "hint"),
    [
        ("search", ".histories", "collection"),
        ("server", ".versions", "collection"),
        ("figures", "Gcf.figs", "plt.close(figure)"),
    ],
)
def test_each_program_names_the_link_to_fix_and_its_twin_passes(report, name, link, hint):
    leaky, fixed = report(EXAMPLES / f"{name}.py"), report(EXAMPLES / f"{name}.py", "--fixed")
    assert leaky.returncode == 1, leaky.stdout + leaky.stderr
    first = leaky.report.findings[0]
    assert first.holder.endswith(link) and hint in first.hint, leaky.stdout
    assert link.endswith(first.chain[first.grows_at].edge)
    assert (fixed.returncode, fixed.report.unmeasured) == (0, ()), fixed.stdout + fixed.stderr
