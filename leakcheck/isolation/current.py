"""What this process is to isolation. Only a host or a child changes these."""

from leakcheck.isolation.options import Options

#: True while a host imports its test module.
loading = False

#: The options of the test that this process runs, or None if it is not a child.
options: Options | None = None
