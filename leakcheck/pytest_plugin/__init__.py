"""The pytest plugin."""

pytest_plugins = ["leakcheck.pytest_plugin.isolate"]
