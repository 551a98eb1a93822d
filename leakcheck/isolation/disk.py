"""Files and folders by system calls alone. `open`, `os`, `pathlib`, `shutil` and `tempfile` may be fakes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from leakcheck.unpatched import SEPARATOR, system, write_and_close

_BINARY = getattr(system, "O_BINARY", 0)


def temporary_folder(environ: dict[str, str]) -> str:
    named = (environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP"))
    usable = (path for path in (*named, "/tmp") if system.access(path, system.W_OK))
    return absolute(next(usable, "."))


def absolute(path: str) -> str:
    is_absolute = path.startswith(SEPARATOR) or path[1:2] == ":"
    return path if is_absolute else system.getcwd() + SEPARATOR + path


def new_folder(within: str, prefix: str = "") -> str:
    folder = within + SEPARATOR + prefix + system.urandom(6).hex()
    system.mkdir(folder, 0o700)
    return folder


def remove_folder(folder: str) -> None:
    """Remove as much as can be removed."""
    with suppress(OSError):
        for entry in list(system.scandir(folder)):
            (remove_folder if entry.is_dir(follow_symlinks=False) else system.unlink)(entry.path)
        system.rmdir(folder)


def open_to_append(path: str) -> int:
    return system.open(path, system.O_RDWR | system.O_CREAT | system.O_APPEND | _BINARY, 0o600)


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        system.close(descriptor)


def append(path: str, data: bytes) -> None:
    write_and_close(open_to_append(path), data)


def read(path: str, start: int, count: int) -> bytes:
    """Return `count` bytes, or fewer at the end of the file."""
    with closing(system.open(path, system.O_RDONLY | _BINARY)) as descriptor:
        system.lseek(descriptor, start, 0)
        return system.read(descriptor, count)
