import json
from string import ascii_lowercase

import numpy as np
import pytest

from lmtool.runtime.asr.ctc.frames import check_logits
from lmtool.runtime.asr.ctc.labels import Labels
from lmtool.runtime.errors import InputError

LETTERS = list(ascii_lowercase)


@pytest.mark.parametrize(
    ("names", "options", "texts"),
    [
        (["<pad>", "<s>", "<unk>", "|", "A"], {}, ["", "", "", " ", "A"]),
        (["|", "a", "[UNK]", "[PAD]"], {}, [" ", "a", "", ""]),
        (["-", "|", "a"], {}, ["", " ", "a"]),
        (["<blank>", "<space>", "-", "|"], {}, ["", " ", "-", "|"]),
        ([" ", "a", "'"], {}, [" ", "a", "'", ""]),
        (["<blk>", "<sos/eos>", "▁a", "▁", "|"], {}, ["", "", " a", " ", "|"]),
        (["<blank>", "我", "们", "A"], {}, ["", "我", "们", "A"]),
        (["a", "#", "/"], {"blank": "#", "separator": "/"}, ["a", "", " "]),
        (["a", "#", " "], {"blank": "1"}, ["a", "", " "]),
        (["a", " ", "#"], {"blank": -1}, ["a", " ", ""]),
        (["_", *LETTERS], {"separator": ""}, ["", *LETTERS]),
    ],
)
def test_the_blank_and_the_separator_are_found(names, options, texts):
    assert Labels(names, **options).texts == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.json", '["<pad>", " ", "é", "1"]'),
        ("labels", '["<pad>", " ", "é", "1"]'),
        ("vocab.json", '{"1": 3, "é": 2, "|": 1, "<pad>": 0}'),
        ("tokens.txt", "<blk> 0\n  1\n1 3\né\t2\n#0 4\n#1 5\n\n"),
        ("tokens.txt", "<blank>\n \né\n1\n"),
        ("tokens.txt", "\n|\né\n1"),
        ("bpe.vocab", "<blk>\t0\n▁\t-1.5\né\t-2.25\n1\t-3\n"),
    ],
)
@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_each_kind_of_file_is_read(tmp_path, name, content, start, ending):
    (tmp_path / name).write_bytes((start + content.replace("\n", ending)).encode())
    assert Labels(tmp_path / name).texts == ["", " ", "é", "1"]


def test_added_tokens_beside_a_vocabulary_are_read(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"|": 0, "a": 1, "[PAD]": 2}))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"</s>": 4, "<s>": 3}))
    assert Labels(tmp_path / "vocab.json").texts == [" ", "a", "", "", ""]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.json", '{"a": 0, "b": 2}', "no label has id 1"),
        ("vocab.json", '{"eng": {"a": 0}}', "id of 'eng' should be a whole number"),
        ("vocab.json", '{"a": 0', "not valid JSON"),
        ("labels.json", "[1, 2]", "list of labels"),
        ("tokens.txt", "a 0\nb 1\nc\n", "line 3: expected a label"),
        ("tokens.txt", "a 0\na 1\n", "line 2: 'a' is listed twice"),
        ("tokens.txt", "", "no labels"),
        ("labels.json", json.dumps(["<pad>", *LETTERS, "/"]), "--separator"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Labels(tmp_path / name)


def test_a_blank_that_is_not_found_names_the_option():
    with pytest.raises(InputError, match="Name it with --blank"):
        check_logits(np.zeros((4, 3)), Labels(["#", " ", "a"]))
    with pytest.raises(InputError, match="neither a label nor a column"):
        Labels(["#", " ", "a"], blank="*")
