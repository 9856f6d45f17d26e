import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.errors import LmtoolError
from lmtool.runtime.ime import Sessions


class TextField:
    """An application that does what each reply says, and writes the keys that come back."""

    def __init__(self, lm, **options):
        self.sessions = Sessions(lm, **options)
        self.session, self.text = self.sessions.open(), ""

    def press(self, *keys):
        for key in keys:
            reply = self.apply(self.session.press(key))
            if not reply.handled:
                typed = "\n" if key == "enter" else key if len(key) == 1 else ""
                self.text = self.text[:-1] if key == "backspace" else self.text + typed
        return self.text, self.view.preedit

    def apply(self, reply):
        assert reply.erase <= len(self.text) * self.session.can_erase
        self.text = self.text[: len(self.text) - reply.erase] + reply.commit
        return reply

    def choose(self, text):
        while text not in self.view.candidates:
            assert self.view.page < self.session.turn(1).page
        self.apply(self.session.choose(self.view.candidates.index(text)))
        return self.text, self.view.preedit

    @property
    def view(self):
        return self.session.view

    @property
    def learned(self):
        return {entry.text for entry in self.sessions.memory.entries()}


def test_space_and_punctuation_commit_pinyin(chinese):
    field = TextField(chinese)
    assert field.press(*"nihao,womenx", "backspace") == ("你好，", "women")
    assert (field.view.hint, field.view.candidates[0]) == ("wo men", "我们")
    assert field.press(" ", *"abc", "enter", *"xyz", "escape") == ("你好，我们abc", "")
    assert field.press(*'3.5"ni""')[0] == "你好，我们abc3.5“你”“"


def test_a_digit_chooses_from_the_page_in_view(chinese):
    field = TextField(chinese)
    field.press(*"shi", "pageup")
    first = field.view.candidates
    field.press("=")
    second = field.view.candidates
    assert not set(first) & set(second)
    assert field.press("2") == (second[1], "")


def test_the_highlight_moves_across_pages_and_space_takes_it(chinese):
    field = TextField(chinese)
    field.press(*"shi", "up", *["down"] * 8)
    view = field.view
    assert (view.page, view.selected) == (1, 1)
    assert field.press(" ") == (view.candidates[1], "")


def test_the_keypad_types_digits_among_pinyin(chinese):
    assert TextField(chinese).press(*"wo", "keypad1", "2", *"ge") == ("", "wo12ge")


def test_numbers_hyphens_and_addresses_keep_their_marks(chinese):
    assert TextField(chinese).press(*"wo", "keypad3", *".5 ")[0] == "我3.5"
    assert TextField(chinese).press(*"e-mail", "enter")[0] == "e-mail"
    assert TextField(chinese).press(*"www.ni2.cn/a=1 nihao ")[0] == "www.ni2.cn/a=1你好"


def test_escape_unlearns_the_choices_that_it_drops(chinese):
    field = TextField(chinese)
    field.press(*"likun")
    field.choose("里")
    assert field.learned
    assert field.press("escape") == ("", "")
    assert not field.learned


def test_a_choice_can_be_undone_while_keys_wait(chinese):
    field = TextField(chinese)
    field.press(*"likun")
    assert field.choose("里") == ("", "里kun")
    assert field.press("backspace") == ("", "likun")
    assert not field.learned
    field.choose("李")
    assert field.choose("堃") == ("李堃", "")
    assert "李堃" in field.learned


def test_the_cursor_edits_the_waiting_keys(chinese):
    field = TextField(chinese)
    assert field.press(*"xnhao", "home", "delete", "right", "i") == ("", "nihao")
    assert field.view.cursor == 2
    assert field.press(" ") == ("你好", "")


def test_tab_takes_a_prediction_and_a_digit_does_not(chinese):
    field = TextField(chinese)
    field.press(*"womenquyin ")
    prediction = field.view.candidates[0]
    assert field.press("tab")[0].endswith(prediction)
    assert field.press("1")[0].endswith(prediction + "1")


def test_a_long_run_of_keys_is_converted_and_not_refused(chinese):
    text, preedit = TextField(chinese).press(*"nihao" * 41)
    assert (text, preedit) == ("你好" * 40, "nihao")


def test_tab_takes_a_word_and_finished_words_are_learned(lm):
    field = TextField(lm)
    assert field.press(*"See you tom", "tab", *"Quux. Qu") == ("See you tomorrow Quux. ", "Qu")
    assert field.view.candidates == ("Quux",)
    assert field.press("tab", ".")[0] == "See you tomorrow Quux. Quux."


def test_a_correction_is_shown_first_and_backspace_takes_it_back_for_good(lm):
    field = TextField(lm)
    field.press(*"A dog saw teh")
    assert field.view.hint == "the" and "teh" in field.view.candidates
    assert field.press(" ") == ("A dog saw the ", "")
    assert "teh" not in field.learned
    assert field.press("backspace") == ("A dog saw ", "teh")
    assert field.press(*" teh ")[0] == "A dog saw teh teh "


def test_a_stray_space_is_mended_only_where_text_can_be_erased(lm):
    field = TextField(lm)
    assert field.press(*"See you tomo rrow.")[0] == "See you tomorrow."
    assert field.press("backspace") == ("See you tomo ", "rrow")
    field = TextField(lm)
    field.session.can_erase = False
    assert field.press(*"See you tomo rrow.")[0].count(" ") == 3


def test_a_dot_inside_a_name_corrects_nothing(lm):
    field = TextField(lm)
    assert field.press(*"A dog saw teh.")[0] == "A dog saw the."
    assert field.press(*"org ")[0] == "A dog saw teh.org "


def test_a_word_that_is_erased_at_once_is_not_learned(lm):
    field = TextField(lm)
    field.press(*"I met Qux ", *["backspace"] * 4, *"Quux", "enter")
    assert field.learned == {"I", "met", "Quux"}


def test_a_word_whose_beginning_is_not_known_is_left_alone(lm):
    field = TextField(lm)
    assert field.press("left", *"teh ")[0] == "teh "
    assert not field.learned


@pytest.mark.parametrize("kind", ["private", "literal", "password"])
@pytest.mark.parametrize("language", ["english", "chinese"])
def test_only_text_fields_are_learned_from(workshop, language, kind):
    field = TextField(workshop.model(language))
    field.session.reset(field=kind)
    field.press(*"likun", "down", "down", " ", " ")
    assert not field.learned
    if kind == "password":
        assert field.text == "likun  " and "likun" not in repr(vars(field.session))


EDITS = ["backspace", "delete", "left", "right", "home", "end", "up", "down", "pagedown"]


@given(st.lists(st.sampled_from([*"nihaoV'", *EDITS]), max_size=25))
def test_any_editing_gives_what_typing_the_keys_afresh_gives(chinese, keys):
    field, expected, cursor = TextField(chinese), "", 0
    for key in keys:
        if not expected and not (len(key) == 1 and key.isalpha()):
            continue
        field.press(key)
        if len(key) == 1:
            expected, cursor = expected[:cursor] + key + expected[cursor:], cursor + 1
        elif key == "delete" or (key == "backspace" and cursor):
            cursor -= key == "backspace"
            expected = expected[:cursor] + expected[cursor + 1 :]
        else:
            moved = {"left": cursor - 1, "right": cursor + 1, "home": 0, "end": len(expected)}
            cursor = min(max(moved.get(key, cursor), 0), len(expected))
        assert (field.text, field.view.preedit, field.view.cursor) == ("", expected, cursor)
    fresh = TextField(chinese)
    fresh.press(*expected.lstrip("'"))
    if not expected.startswith("'"):
        assert field.session.select(-1000).candidates == fresh.view.candidates


@given(
    st.lists(st.sampled_from([*"teh cA'-.1é", "backspace", "enter"]), max_size=30), st.booleans()
)
def test_without_corrections_words_come_out_as_typed(lm, keys, can_erase):
    field, expected = TextField(lm, autocorrect=False), ""
    field.session.can_erase = can_erase
    for key in keys:
        expected = expected[:-1] if key == "backspace" else expected + key.replace("enter", "\n")
        assert "".join(field.press(key)) == expected
    field.apply(field.session.flush())
    assert field.text == expected


@given(st.lists(st.sampled_from([*"teh ni1,'\"-", *EDITS, "tab", "escape", "shift"]), max_size=30))
def test_no_typed_character_vanishes_unseen(any_lm, keys):
    field = TextField(any_lm)
    for key in keys:
        before = field.text, field.view
        field.press(key)
        turns_a_page = key == "-" and field.sessions.pinyin and before[1].page
        if len(key) == 1 and not turns_a_page:
            assert (field.text, field.view.preedit) != (before[0], before[1].preedit)


def test_mistakes_are_explained(lm):
    session = Sessions(lm).open()
    for call, message in (
        (lambda: session.press("Return"), "one character"),
        (lambda: session.choose(0), "no candidate"),
        (lambda: session.choose("1"), "place"),
        (lambda: session.follow(None), "Expected text"),
        (lambda: session.reset(field="secret"), "password"),
        (lambda: Sessions(lm, layout="xiaohe"), "Chinese"),
    ):
        with pytest.raises(LmtoolError, match=message):
            call()
