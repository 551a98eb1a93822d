"""What this process is to isolation. Only a module process or a child changes these."""

from leakcheck.isolation.options import IsolationOptions

#: True while a module process imports its test module.
loading = False

#: The options of the test that this process runs, or None if it is not a child.
options: IsolationOptions | None = None
