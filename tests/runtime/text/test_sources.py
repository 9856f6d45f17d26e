import pytest

from lmtool.runtime.text.settings import ReadingSettings
from lmtool.runtime.text.sources import PARTS, find_sources


@pytest.fixture
def find(tmp_path):
    def find(names, *, named=False, contents=None):
        paths, notes = [tmp_path / name for name in names.split()], []
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text((contents or {}).get(path.name, "Some words are here.\n"))
        found = find_sources(paths if named else [tmp_path], ReadingSettings(), notes.append)
        parts = [[path.relative_to(tmp_path).as_posix() for path in found[part]] for part in PARTS]
        return " | ".join(map(" ".join, parts)), "\n".join(notes)

    return find


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "parts",
    [
        "train.txt | dev.txt | test.txt",
        "ptb.train.txt | ptb.valid.txt | ptb.test.txt",
        "wiki.train.tokens | wiki.valid.tokens | wiki.test.tokens",
        "news.train | news.val | news.test",
        "trainset.txt | devset.txt | testset.txt",
        "myTrainData.txt |  | myTestData.txt",
        "训练集.txt | 验证集.txt | 测试集.txt",
        "train.txt | dev.tsv | test_clean.txt test_other.txt",
        "train.txt | dev.txt | test_clean.txt test_other.txt",
        "train_100h.txt |  | heldout.txt",
        "Train.txt |  | Test.txt",
        "train-00-of-02.jsonl train-01-of-02.jsonl | validation-00-of-01.jsonl | ",
        "train-clean.txt | dev-other.txt | test-more.txt",
    ],
)
def test_parts_are_known_by_their_names(find, parts, named):
    assert find(parts.replace("|", ""), named=named)[0] == parts


@pytest.mark.parametrize(
    "parts",
    ["data/train/text | data/dev/text | data/test/text", "a.txt b/train.txt | b/dev.txt | "],
)
def test_parts_may_be_folders_or_lie_deeper(find, parts):
    assert find(parts.replace("|", ""))[0] == parts


def test_a_file_named_test_is_held_out_whatever_the_others_are_named(find):
    parts, notes = find("corpus.txt dev.txt more/test.txt test.txt")
    assert parts == "corpus.txt more/test.txt | dev.txt | test.txt"
    assert "test.txt is taken as the test part" in notes


def test_a_further_file_is_named_as_unused(find):
    names = "ptb.train.txt ptb.test.txt ptb.char.train.txt ptb.char.test.txt notes.txt"
    parts, notes = find(names)
    assert parts == "ptb.train.txt |  | ptb.test.txt"
    assert "unused, as it is in no part: notes.txt, ptb.char.test.txt, ptb.char.train.txt" in notes


def test_names_that_only_mention_a_part_split_nothing(find):
    names = "contest.txt night-train.txt test-results.txt"
    assert find(names)[0] == f"{names} |  | "


def test_a_folder_gives_its_texts_and_names_the_rest(find):
    contents = {"dump": '{"text": "a"}\n', "index.csv": "id,year\n1,1999\n", "a.json": "{}"}
    parts, notes = find("AA/wiki_00 LICENSE a.json a.srt dump index.csv", contents=contents)
    assert parts == "AA/wiki_00 a.srt dump |  | "
    assert "skipping LICENSE, a.json" in notes
    assert "Skipping a table" in notes
