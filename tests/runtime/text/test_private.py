import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.text.private import hide_private
from lmtool.runtime.text.sentences import read_corpus
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer

PRIVATE = [
    *("4111111111111111", "4111 1111 1111 1111", "4111-1111-1111-1111", "3782 822463 10005"),
    *("+1 (415) 555-0123", "(415) 555-0123", "415.555.0123", "555-1234", "01 23 45 67 89"),
    *("13800138000", "138 0013 8000", "0755-5550123", "１３８００１３８０００", "555–0100"),
    *("123-45-6789", "12345678", "11010519491231002X", "192.168.10.25", "AB123456"),
    *("DE89 3704 0044 0532 0130 00", "GB29 NWBK 6016 1331 9268 19", "DE89370400440532013000"),
    *("ann.lee+news@mail.example.co.uk", "jürgen@example.de", "ann＠example.com", "a [at] b.org"),
    *("Tr0ub4dor77x", "P@ssw0rd", "sk-proj-a1B2c3D4e5F6g7H8", "AKIAIOSFODNN7EXAMPLE"),
    *("550e8400-e29b-41d4-a716-446655440000", "qWeRtYuIoPaSdFgHjKlZxCvBnM", "sunshine1985"),
    *("four one five five five five oh one", "幺三八零零幺三八零零零"),
    *("4111_1111_1111_1111", "4111, 1111, 1111, 1111", "4111*1111*1111*1111", "4111·1111·1111"),
    *("4000 0000 0000 0000", "1234 5678", "555 2019", "415.5550123", "13800000000", "****1234"),
    *("1-800-FLOWERS", "QQ 12 34 56 C", "00:1A:2B:3C:4D:5E", "2001:db8:85a3::8a2e:370:7334"),
    *("ann at example dot com", "ann(at)example(dot)com", "ann@ example.com", "ann%40example.com"),
    *("o’brien@example.com", '"ann lee"@example.com', "ann#163.com", "一三八 零零一三 八零零零"),
    *("Passw0rd", "abc123xyz", "x7Kp9mQ", "ghp_abcdefGHIJKLmnopqrSTUV", "ABCD-EFGH-1234-IJKL"),
    *("deadbeefcafebabedeadbeefcafebabe", "aBcdeFGhij/K7LMNOP/qRstuvWXYZabcdeFGHIJKL"),
]
ORDINARY = [
    *("1999", "2023-2024", "1914 1918 1939", "2021-03-05 12:30:45", "05.03.2021", "3/5/2021"),
    *("$1,250,000", "$1234567", "1234567元", "1.250,50", "1.250.000", "19.99", "12345.67"),
    *("10000000", "5000-8000", "500-1000", "3.14159265", "mp3", "COVID-19", "iPhone15", "H1N1"),
    *("1920x1080", "RTX4090", "10000km", "the 21st", "@anna", "meet @ noon", "call 911"),
    *(
        "my password is wrong",
        "phone 2 of them",
        "the phone was 1999",
        "one two three four five six seven",
        "2019年",
    ),
    *("internationalisation-ready", "in 2019 100 men", "on May 5 2019 12 left", "3-4 1990s"),
    *("6-4 6-3 7-5 6-2", "1 2 3 4 5 6 7 8", "10 20 30 40 50", "1914-18 1939-45", "19.99-29.99"),
    *("2021.3.5-2021.4.6", "(2021-03-05 12:01)", "3.14159265358979", "USD 1234567", "tell100"),
    *("my phone is 128GB", "the account was 500 short", "my password is incorrect.", "mate40pro"),
    *("一九九八一九九九年", "2400, 2500, 2600, 2700", "PS4/PS5/XB1/3DS/N64", "meet @ cafe.It"),
    *("the password changed in 2019", "NullPointerExceptionHandlerFactory", "a risk-free-for-all"),
]


@pytest.mark.parametrize("secret", PRIVATE)
@pytest.mark.parametrize("around", ["Use {} now.", "It is {}.", "“{}”，谢谢", "请用{}联系"])
def test_private_text_becomes_unknown(secret, around):
    assert hide_private(around.format(secret)) == (around.format("<unk>"), 1)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "My PIN is {1999}.",
            "account no. {482913}",
            "password: {swordfish}",
            "验证码是{4821}，快",
        ),
        *(
            "My password is {swordfish}.",
            "The password for the bank is {Blue42sky}",
            "PIN: {4 8 2 1}",
        ),
        *("Your code is {482913}.", "{482913} is your login code", "您的验证码为【{482913}】"),
        *(
            "密码改成了{abc123}",
            "密码为：{swordfish}",
            "call me on {800-2000}",
            "tel. {612.345.678}",
        ),
        *("card number {1234 5678}", "a.b/reset?token={a8f3k2}", "sort code {12-34-56}"),
    ],
)
def test_a_short_secret_is_known_by_its_label(text):
    before, secret, after = text.replace("}", "{").split("{")
    assert hide_private(before + secret + after)[0] == f"{before}<unk>{after}"


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert hide_private(f"So {text} it is.") == (f"So {text} it is.", 0)


@given(st.integers(4 * 10**15, 6 * 10**15), st.sampled_from(["", " ", "-"]), st.text("a 好,$:"))
def test_no_card_number_survives_whatever_is_beside_it(number, gap, beside):
    card = gap.join(str(number)[place : place + 4] for place in range(0, 16, 4))
    assert not any(map(str.isdigit, hide_private(beside + card + beside)[0]))


@pytest.mark.parametrize(
    "unit", ["a", "1", "1 ", "a.", "a@", "a1", "one ", "pin ", "1-(", "a@a-", "aB", "x"]
)
def test_time_follows_the_length(unit):
    began = time.process_time()
    hide_private("1@ " + unit * (60_000 // len(unit)))
    assert time.process_time() - began < 1


def test_text_to_adapt_to_is_cleaned_as_a_corpus_is(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,Mail ann@exam\u200bple.com now. Pay $3.\n", "utf-8")
    reading = ReadingSettings(private="keep", format="jsonl").for_new_text()
    tokenizer = Tokenizer(TextSettings(numbers="spell", punctuation="drop"))
    assert list(read_corpus([tmp_path], tokenizer, reading)) == [
        ("Mail <unk> now.", ["mail", "<unk>", "now"]),
        ("Pay $3.", ["pay", "three", "dollars"]),
    ]
