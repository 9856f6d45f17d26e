import bz2
import gzip
import io
import lzma

import pytest

from lmtool.runtime.errors import InputError
from lmtool.runtime.files import lines
from lmtool.runtime.files.lines import arriving_lines, read_fragments, read_lines, read_whole

TEXT = "one line\n\n第二行\n"
LINES = ["one line", "", "第二行"]


def read(tmp_path, data, name="a.txt", **options):
    (tmp_path / name).write_bytes(data)
    return list(read_lines(tmp_path / name, **options))


@pytest.mark.parametrize(
    "text",
    [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), TEXT.replace("\n", "\r"), TEXT[:-1]],
)
def test_marks_and_line_endings_make_no_difference(tmp_path, text):
    assert read(tmp_path, text.encode()) == LINES


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_archives_are_read_and_damaged_ones_refused(tmp_path, suffix, module):
    data = module.compress(TEXT.encode())
    assert read(tmp_path, data, f"a.{suffix}") == LINES
    for damaged in (data[:-9], data[:20] + bytes(8) + data[28:], TEXT.encode()):
        with pytest.raises(InputError, match=rf"a\.{suffix} is a damaged archive"):
            read(tmp_path, damaged, f"a.{suffix}")


@pytest.mark.parametrize(
    ("encoding", "place"),
    [("gb18030", "line 3"), ("utf-16", "line 1, column 1"), ("utf-16-le", "line 1, column 2")],
)
def test_another_encoding_must_be_named(tmp_path, encoding, place):
    with pytest.raises(InputError, match=rf"a\.txt.*{place}.*--encoding"):
        read(tmp_path, TEXT.encode(encoding))
    assert read(tmp_path, TEXT.encode(encoding), encoding=encoding) == LINES


def test_a_stray_nul_is_no_encoding_error(tmp_path):
    assert read(tmp_path, b"a\0b\n") == ["a\0b"]


def test_unreadable_files_and_unknown_encodings_are_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.txt"):
        list(read_lines(tmp_path / "absent.txt"))
    with pytest.raises(InputError, match="Cannot read"):
        list(read_lines(tmp_path))
    with pytest.raises(InputError, match="--encoding klingon"):
        read(tmp_path, b"a", encoding="klingon")


def test_a_long_line_is_refused_or_comes_in_fragments(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 4)
    with pytest.raises(InputError, match="line 2, is longer than 4"):
        read(tmp_path, b"abcd\nabcde\n")
    fragments = list(read_fragments(tmp_path / "a.txt", "utf-8", 3))
    assert fragments == [("abc", False), ("d", True), ("abc", False), ("de", True)]


@pytest.mark.parametrize("size", [1, 2, 100])
def test_a_pipe_gives_the_same_lines_however_its_bytes_arrive(size):
    class Trickle(io.BytesIO):
        def read1(self, wanted):
            return self.read(size)

    for text in TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), TEXT[:-1]:
        batches = arriving_lines(Trickle(text.encode()), "pipe", "utf-8")
        assert [line for batch in batches for line in batch] == LINES


@pytest.mark.parametrize("encoding", ["hex", "rot13", "", "a\0"])
def test_a_codec_that_is_not_for_text_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="not a known text encoding"):
        read(tmp_path, b"a", encoding=encoding)
    with pytest.raises(InputError, match="not a known text encoding"):
        next(arriving_lines(io.BytesIO(b"a"), "pipe", encoding))


def test_half_a_surrogate_pair_is_a_decoding_error(tmp_path):
    with pytest.raises(InputError, match="line 1, column 2"):
        read(tmp_path, b"a+2AA- b", encoding="utf-7")


def test_a_whole_file_is_read_as_its_lines_are(tmp_path):
    path = tmp_path / "a.toml"
    for ending in "\n", "\r\n", "\r":
        path.write_text(TEXT, "utf-8-sig", newline=ending)
        assert read_whole(path, 100) == TEXT
    path.write_text(TEXT, "gb18030")
    with pytest.raises(InputError, match=r"line 3.*Save it as UTF-8"):
        read_whole(path, 100)
