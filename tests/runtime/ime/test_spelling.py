import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.errors import InputError
from lmtool.runtime.ime import LAYOUTS, PinyinInput
from lmtool.runtime.ime.pinyin.layouts import Keyboard
from lmtool.runtime.ime.pinyin.spelling import Kind, Speller, fold_key, fuzzy_pairs, neighbours
from lmtool.runtime.ime.pinyin.tables import tables_of


@pytest.fixture(scope="module")
def tables(chinese):
    return tables_of(chinese)


def costs(speller, keys, *kinds):
    spellings = [spelling for spelling in speller.spellings(keys) if spelling.kind in kinds]
    return {own: cost for spelling in spellings for own, cost in spelling.syllables.items()}


@pytest.mark.parametrize("fuzzy", ["", "all"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_syllable_is_reached_by_its_keys_and_by_their_beginnings(tables, layout, fuzzy):
    speller, keyboard = Speller(tables, layout, fuzzy_pairs(fuzzy), False), Keyboard(layout)
    for syllable in tables.readings.inventory:
        keys = keyboard.spell(syllable)[0]
        assert layout == "full" or len(keys) == 2
        assert costs(speller, keys, Kind.WHOLE)[syllable] == 0
        for length in range(1, len(keys)):
            assert syllable in costs(speller, keys[:length], Kind.UNFINISHED)
            assert all(len({s[0] for s in own.syllables}) == 1 for own in speller.spellings(keys))


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ("xiaohe", "lcuimktmzdxianxkzz"),
        ("ziranma", "lkuimytmzlxianxyzb"),
        ("microsoft", "lkuim;tmzlxiojx;zb"),
        ("sogou", "lkuim;tmzlxiojx;zb"),
    ],
)
def test_double_pinyin_takes_two_keys_for_a_syllable(chinese, layout, keys):
    ime = PinyinInput(chinese, layout=layout)
    assert ime.convert(keys) == ["老师明天在西安行走"]
    assert ime.segments == [keys[place : place + 2] for place in range(0, 18, 2)]
    assert ime.accepts(";") == (";" in keys)
    assert ime.convert("vsg") == ["中国"]
    assert ime.convert("vsgoo") == ["中国"]


def test_an_unknown_layout_is_named(chinese):
    with pytest.raises(InputError, match="'abc' is not a layout"):
        PinyinInput(chinese, layout="abc")


def test_each_kind_of_slip_reaches_the_syllable(tables):
    speller = Speller(tables, "full", frozenset(), True)
    for keys in "zhogn", "zhoong", "zhng", "zhobg":
        assert costs(speller, keys, Kind.SLIP)["zhong"] > 0
    assert "zhong" not in costs(speller, "zhozg", Kind.SLIP)
    assert (set(neighbours("g")), set(neighbours("q"))) == (set("fhtyvb"), set("wa"))


@given(key=st.characters())
def test_a_key_folds_to_one_key(key):
    assert len(fold_key(key)) == 1
    assert fold_key(fold_key(key)) == fold_key(key)
