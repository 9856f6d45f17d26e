import json

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from lmtool.cli.playground import Playground
from lmtool.runtime.ime import PinyinInput, Sessions


def test_convert_prints_the_best_conversion_alone(workshop, lmtool):
    assert lmtool("convert", workshop.file("chinese"), "wo qu yinhang").stdout == "我去银行\n"


def test_convert_answers_each_line_and_prints_controls_as_text(workshop, lmtool):
    lines = "\ufeffnihao\r\n\n  zongguo \nwo\x1b\n"
    done = lmtool("convert", workshop.file("chinese"), "--fuzzy", "z/zh", stdin=lines)
    assert done.stdout == "你好\n\n中国\n我\\u001b\n"


def test_convert_gives_more_with_a_context_and_the_users_words(workshop, lmtool, tmp_path):
    PinyinInput(workshop.model("chinese"), user_file=tmp_path / "user.json").add_word("李堃")
    options = "-k", 2, "--json", "--context", "我们在", "--user-file", "user.json"
    done = lmtool("convert", workshop.file("chinese"), *options, stdin="likun\nxi\n")
    name, place = map(json.loads, done.stdout.splitlines())
    assert (name[0], place[0], len(place)) == ("李堃", "西", 2)


def test_mistakes_are_explained(workshop, lmtool):
    assert "trained on Chinese" in lmtool("convert", workshop.file(), "nihao", ok=False).stderr
    assert "needs a terminal" in lmtool("type", workshop.file(), ok=False).stderr


def test_predict_completes_the_text_before_the_cursor(workshop, lmtool):
    done = lmtool("predict", workshop.file(), "--complete", "-k", 1, stdin="See you Tom\n")
    assert done.stdout == "Tomorrow\n"


def test_convert_reads_double_pinyin(workshop, lmtool):
    command = "convert", workshop.file("chinese"), "nihc,", "--chinese-punctuation", "--layout"
    assert lmtool(*command, "xiaohe").stdout == "你好，\n"
    assert "xiaohe" in lmtool(*command, "qwerty", ok=False).stderr


@pytest.mark.parametrize(
    ("kind", "typed", "written"),
    [
        ("chinese", "nihao,womenx\x7f \x1b[200~quyinhang.\x1b[201~wo", "你好，我们去银行。wo"),
        ("english", "A dog saw teh riv\t\x7f.\rSee", "A dog saw the river.\nSee"),
    ],
)
def test_the_playground_turns_keys_into_text(workshop, kind, typed, written):
    with create_pipe_input() as keys, create_app_session(input=keys, output=DummyOutput()):
        keys.send_text(typed + "\x04")
        assert Playground(Sessions(workshop.model(kind))).run() == written
