import time

from lmtool.runtime.text.segmentation import LongestMatch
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
