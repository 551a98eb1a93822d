import pytest

from leakcheck import Report


@pytest.fixture
def report(python, tmp_path):
    """Runs `leakcheck report ARGS` in `tmp_path`. The result's `report` is what it saved, if anything."""

    def run(*arguments, env=None):
        saved = tmp_path / "saved.json"
        saved.unlink(missing_ok=True)
        result = python("-m", "leakcheck", "report", "--json", saved.name, *arguments, cwd=tmp_path, env=env)
        result.report = Report.load(saved) if saved.exists() else None
        result.kinds = {f.holder: f.kind for f in result.report.findings} if result.report else None
        return result

    return run
