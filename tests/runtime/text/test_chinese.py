import time

import pytest

from lmtool.runtime.text.chinese import LongestMatch
from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer


def test_one_long_word_does_not_slow_the_search_for_others():
    segmenter, began = LongestMatch(["我们", "我们的", "长" * 20_000]), time.process_time()
    assert segmenter.split("我们的我们" * 4000) == ["我们的", "我们"] * 4000
    assert time.process_time() - began < 1


def test_degrees_are_spelled_whatever_the_case():
    tokenizer = Tokenizer(TextSettings(numbers="spell"))
    for sign in "°C", "°c", "℃":
        assert "".join(tokenizer.tokenize(f"气温25{sign}")) == "气温二十五摄氏度"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((name, name) for name in ["乾清宫", "李承乾", "乾县", "他住在乾县，姓魏名徵", "毕昇"]),
        *((name, name) for name in ["李勣", "二噁英", "於潜镇"]),
        ("餅乾很乾淨", "饼干很干净"),
        ("天氣很好，衣服乾了", "天气很好,衣服干了"),
        ("然後乾杯", "然后干杯"),
    ],
)
def test_simplified_text_keeps_the_characters_that_both_scripts_have(text, expected):
    assert Tokenizer(TextSettings(script="simplified")).normalize(text) == expected.replace(
        "，", ","
    )
