import pytest

from support import fake_gpu

RUN = "import sys; from leakcheck.cli.doctor import main; sys.exit(main(sys.argv[1:]))"


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.slow
def test_with_no_gpu_each_gap_has_its_fix(python, tmp_path):
    env = {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", "LEAKCHECK_READER": "public"}
    result = python("-m", "leakcheck", "doctor", env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    said = "\n".join(lines(result))
    for words in [
        "ok TensorFlow 2.",
        "scanner",
        "gap Graphviz not found, so chains are not drawn: install Graphviz",
        "gap GPU TensorFlow sees no GPU",
        "gap CPU:0 public reader, which needs more runs to confirm growth: LEAKCHECK_READER=public is set",
        "ok CPU:0 caught a planted leak",
        "ok tensors caught a kept tensor",
        "ok host caught a native leak",
    ]:
        assert words in said


@pytest.mark.slow
def test_a_leak_is_planted_and_caught_on_each_gpu(python):
    result = python("-c", fake_gpu.loader() + RUN, "--require-gpu")
    assert result.returncode == 0, result.stdout + result.stderr
    for device in ("GPU:0", "GPU:1"):
        assert f"ok {device} exact reader" in lines(result)
        assert f"ok {device} caught a planted leak (64.0 KiB) and passed its clean twin" in lines(result)
        assert f"ok {device} caught a peak over its limit (64.0 KiB) and passed its clean twin" in lines(
            result
        )


def test_a_missed_leak_and_a_missing_gpu_fail(python):
    blind = "from leakcheck.engine.bytes.ledger import Ledger; Ledger.native = property(lambda _: 0, lambda *_: None)\n"
    result = python("-c", blind + RUN, "--require-gpu", env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    failures = [line for line in lines(result) if line.startswith("FAILED")]
    assert len(failures) == 2
    assert failures[0].startswith("FAILED CPU:0 missed a planted leak")
    assert failures[1].startswith("FAILED GPU TensorFlow sees no GPU")
    assert "devices=" not in failures[1]


def test_a_wrong_setting_is_named(python):
    result = python("-m", "leakcheck", "doctor", env={"LEAKCHECK_READER": "best"})
    assert result.returncode == 2
    assert "LEAKCHECK_READER='best' is not a reader" in result.stderr
