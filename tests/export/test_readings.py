import json
import zlib
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lmtool import LanguageModel
from lmtool.export.assets import Assets
from lmtool.export.chinese.readings import LEAST_BYTES, pinyin_sections
from lmtool.runtime.errors import ModelError
from lmtool.runtime.ime import PinyinInput
from lmtool.runtime.vocabulary.ids import Vocabulary
from lmtool.train.run_folder import RunFolder


@pytest.fixture(scope="module")
def file(workshop):
    return workshop.model("chinese").file


def test_an_english_model_has_no_readings(lm):
    assert "readings" not in lm.file and "lexicon" not in lm.file


def test_readings_are_weighted_by_use(file):
    shares = {
        character: dict(pairs) for character, pairs in file.json("readings")["shares"].items()
    }
    assert shares["行"]["xing"] > shares["行"]["hang"] > 0.05
    assert shares["有"]["wei"] < 0.001
    for own in shares.values():
        assert sum(own.values()) == pytest.approx(1, abs=0.02)


def test_syllables_are_spelled_as_they_are_typed(file):
    syllables = file.json("readings")["syllables"]
    assert "绿" in syllables["lv"] and "略" in syllables["lve"] and "嗯" in syllables["en"]
    assert all(s.isascii() and set(s) & set("aeiouv") for s in syllables)
    assert syllables["kun"].index("困") < syllables["kun"].index("堃")


def test_the_lexicon_marks_unusual_readings_and_holds_known_characters_only(workshop, file):
    pairs = "".join(words for length, _, words in file.json("lexicon") if length == 2)
    assert "银行1" in pairs and "行走" in pairs
    assert set(pairs) - set("123456789") <= set(workshop.model("chinese").vocabulary)


def test_a_small_model_stays_small(file):
    assert len(file.section("lexicon")) < LEAST_BYTES
    assert len(file.section("readings")) < 200_000


def test_a_budget_drops_the_rarest_words(workshop, monkeypatch, file):
    monkeypatch.setattr("lmtool.export.chinese.readings.LEAST_BYTES", 100)
    lexicon = pinyin_sections(RunFolder(workshop.run("chinese")).corpus, 0)["lexicon"]
    assert 40 < sum(len(words.encode()) for _, _, words in lexicon) <= 100
    assert max(group[1] for group in lexicon) == max(group[1] for group in file.json("lexicon"))


def test_assets_hold_the_sections(workshop, file, tmp_path):
    Assets(workshop.model("chinese").file, tmp_path).write()
    for name in "readings", "lexicon":
        assert json.loads((tmp_path / f"{name}.json").read_bytes()) == file.json(name)


def test_the_lexicon_lacks_characters_that_the_search_cannot_score(workshop):
    vocabulary = Vocabulary(["中国", "卡拉OK", "长" * 65], {})
    corpus = replace(
        RunFolder(workshop.run("chinese")).corpus,
        vocabulary=vocabulary,
        counts=np.ones(len(vocabulary), np.int64),
        train=np.arange(len(vocabulary)),
    )
    words = "".join(words for _, _, words in pinyin_sections(corpus, 0)["lexicon"])
    assert set(words) == set("中国")


@pytest.mark.parametrize(
    "section",
    [
        {"characters": "银行", "bits": "AAAA"},
        {"characters": "银行", "bits": b64encode(zlib.compress(bytes(10**6)))},
        {"characters": "银" * 8001, "bits": ""},
    ],
    ids=["not zlib", "too many bits", "too many characters"],
)
def test_invalid_tables_are_blamed_on_the_file(monkeypatch, section):
    lm = LanguageModel(Path(__file__).parents[1] / "formats/v1/int8.onnx", "cpu")
    read = lm.file.json
    monkeypatch.setattr(lm.file, "json", lambda name: section if name == "pairs" else read(name))
    with pytest.raises(ModelError, match="invalid metadata"):
        PinyinInput(lm)


def test_the_lexicon_takes_a_share_of_the_files_size(workshop, monkeypatch):
    monkeypatch.setattr("lmtool.export.chinese.readings.LEAST_BYTES", 1)
    lexicon = pinyin_sections(RunFolder(workshop.run("chinese")).corpus, 10**9, 2000)["lexicon"]
    assert 60 < sum(len(words.encode()) for _, _, words in lexicon) <= 120
