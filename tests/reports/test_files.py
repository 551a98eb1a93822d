import codecs
import json
import os
import pickle
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakcheck.reports.files import MAX_FILE_BYTES, FileFormatError, read_json, write_atomically

DATA = {"key": ["é", "漢字 😀", 1.5, None]}
TEXT = json.dumps(DATA, indent=1, ensure_ascii=False)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, modes and pipes")


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(FileFormatError) as caught:
        read_json(path)
    assert str(caught.value).startswith(f"{path}: ")
    return caught.value.cause


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_encoding_and_line_end_reads_the_same(tmp_path, encoding, mark, newline):
    (tmp_path / "a").write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert read_json(tmp_path / "a") == DATA


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (codecs.BOM_UTF8 + b" \r\n", "is empty"),
        (b"<!DOCTYPE html>", "is not valid JSON: expecting value at line 1, column 1"),
        (b'{\n"a" 1\n}', "is not valid JSON: expecting ':' delimiter at line 2, column 5"),
        (b"{}\n{}", "has more after the end of its JSON, at line 2, column 1: keep one to a file"),
        (b'{"a": "caf\xe9 "}', "is not UTF-8 text (see byte 10): save it as UTF-8"),
        (b'{"a": 1, "a": 2}', "is not valid JSON: the key 'a' is twice in one object"),
        pytest.param(b"[" * 1_000_000, "is nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    assert refusal(tmp_path / "a", content) == cause


def test_a_file_cut_at_any_byte_is_called_truncated(tmp_path):
    whole = TEXT.encode()
    for length in range(1, len(whole)):
        assert refusal(tmp_path / "a", whole[:length]).startswith("is truncated"), whole[:length]


def test_brackets_in_strings_are_not_nesting(tmp_path):
    deep = "[" * 32 + json.dumps('\\"[{' * 10_000 + "\\") + "]" * 32
    (tmp_path / "a").write_text(deep)
    assert read_json(tmp_path / "a") == json.loads(deep)


def test_an_endless_number_is_refused(tmp_path):
    assert "100000 digits" in refusal(tmp_path / "a", b"1" * 100_000)


def test_a_file_that_exhausts_memory_is_refused(tmp_path, mocker):
    mocker.patch("json.loads", side_effect=MemoryError)
    assert refusal(tmp_path / "a", b"[]") == "does not fit in the memory that is left"


def test_a_huge_file_is_refused(tmp_path):
    with open(tmp_path / "a", "wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(FileFormatError, match=r"larger than the limit of 64\.0 MiB"):
        read_json(tmp_path / "a")


def test_a_missing_file_is_refused_and_the_error_pickles(tmp_path):
    with pytest.raises(FileFormatError, match=r"no\\x1bne: cannot be read: ") as caught:
        read_json(tmp_path / "no\x1bne")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.binary(max_size=30) | st.text('[]{}",:\\1e-u \n', max_size=20).map(str.encode))
def test_any_bytes_are_read_as_json_reads_them_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.json"
    path.write_bytes(content)
    try:
        value = read_json(path)
    except FileFormatError as error:
        assert str(error).isprintable()
    else:
        assert value == json.loads(content)


def test_writing_makes_folders_and_leaves_one_file(tmp_path):
    write_atomically(tmp_path / "new" / "a", "é\n")
    assert os.listdir(tmp_path / "new") == ["a"]
    assert (tmp_path / "new" / "a").read_bytes() == "é\n".encode()


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_keeps_the_old_content(tmp_path, monkeypatch, error):
    def fail(descriptor):
        raise error

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        write_atomically(tmp_path / "a", "new")
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_text() == "old"


@posix_only
def test_writing_follows_a_link_and_keeps_the_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@posix_only
def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_atomically, args=(tmp_path / "pipe", "[1]"), daemon=True).start()
    assert read_json(tmp_path / "pipe") == [1]
    assert (tmp_path / "pipe").is_fifo()
