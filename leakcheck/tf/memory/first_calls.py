"""Whether a test may have run a `tf.function` for the first time, whenever that was traced.

The first run makes kernels for the function's constants, and the kernel cache keeps them. So does the first run
after the cache was emptied. Which test pays for that depends on the order of the tests.
"""

import contextlib
from collections.abc import Iterator

from leakcheck.tf import private
from leakcheck.tf.memory import calls, runtime


class FirstCalls:
    """Notes the size of the kernel cache at the first call of any function. Later calls cost nothing."""

    def __init__(self) -> None:
        self._was_called = False
        self._kernels: int | None = None

    def start(self) -> None:
        if (
            not self._was_called and private.existing_context() is not None
        ):  # with none, nothing has been traced
            calls.listen((private.CALL_FUNCTION,), self._noting)

    def stop(self) -> None:
        calls.stop_listening(self._noting)

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        self.stop()
        self._was_called, self._kernels = True, runtime.cached_kernels()
        yield

    def made_kernels(self) -> bool:
        return self._was_called and (self._kernels is None or self._kernels != runtime.cached_kernels())
