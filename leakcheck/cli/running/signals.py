"""SIGTERM and SIGUSR1, where the program leaves them at their default. Without the extension nothing is caught."""

import contextlib
import signal
from collections.abc import Iterator

try:
    from leakcheck.cli.running import _signals
except ImportError:
    CAN_CATCH = False
else:
    CAN_CATCH = True

_REPORT_SECONDS = 120  # a report that takes longer is stuck, as on a pipe that nobody reads


def catch(*, with_requests: bool) -> None:
    """Call it again and again: the program may put the default back after a handler of its own."""
    if CAN_CATCH:
        _signals.catch(signal.SIGTERM)
        if with_requests:
            _signals.catch(signal.SIGUSR1)


def release() -> None:
    """Put the defaults back. If SIGTERM has come, the process now dies of it."""
    if CAN_CATCH:
        _signals.release()


def is_terminated() -> bool:
    return CAN_CATCH and _signals.is_terminated()


def take_request() -> bool:
    """Whether SIGUSR1 has come since the last call."""
    return CAN_CATCH and _signals.take_request()


def halt() -> None:
    """Stop the main thread for good, as SIGTERM does. The process dies if the caller does not end it in time."""
    if CAN_CATCH:
        _signals.halt(_REPORT_SECONDS)


def spare_main_thread() -> None:
    """The program is over, and the main thread must stay free to write the report."""
    if CAN_CATCH:
        _signals.spare_main(True)


@contextlib.contextmanager
def main_thread_spared() -> Iterator[None]:
    """Put off halting the main thread, which calls this, while it holds a lock that the report needs."""
    spare_main_thread()
    try:
        yield
    finally:
        if CAN_CATCH:
            _signals.spare_main(False)
