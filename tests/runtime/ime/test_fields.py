from lmtool.runtime.ime import Completer
from lmtool.runtime.ime.fields import PinyinField, WordField


def press(field, *keys):
    for key in keys:
        field.press(key)
    return field


def test_space_and_punctuation_commit_pinyin(ime):
    field = press(PinyinField(ime), *"nihao,womenx", "backspace")
    assert (field.text, field.preedit, field.candidates[0]) == ("你好，", "wo men", "我们")
    assert press(field, " ", *"abc", "enter", *"xyz", "escape").text == "你好，我们abc"


def test_a_digit_chooses_from_the_page_in_view(ime):
    field = press(PinyinField(ime), *"shi", "previous")
    first = field.candidates
    second = press(field, "=").candidates
    assert not set(first) & set(second)
    assert press(field, "9", "2").text == second[1]


def test_tab_takes_a_word_and_finished_words_are_learned(lm):
    field = press(WordField(Completer(lm)), *"See you tom", "tab", *"Quux. Qu")
    assert (field.text, field.candidates) == ("See you tomorrow Quux. Qu", ["Quux"])
