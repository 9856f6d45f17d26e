import pytest

from lmtool.runtime.text.numbers import spell_numbers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in 1905 and the 1980s", "in nineteen oh five and the nineteen eighties"),
        ("1,250 men", "one thousand two hundred and fifty men"),
        ("the 21st at 9:05", "the twenty first at nine oh five"),
        ("12.05% or -4°C", "twelve point zero five percent or minus four degrees celsius"),
        ("$3.50, £1, $0.01", "three dollars fifty cents, one pound, one cent"),
        ("$2.5 million", "two point five million dollars"),
        ("3/4 of 1/2", "three quarters of one half"),
        ("mp3 007 1-2", "mp three zero zero seven one-two"),
        ("ALL 12 OF US", "ALL TWELVE OF US"),
        ("2019年3月2日", "二零一九年三月二日"),
        ("到2020-01-05的8:30", "到二零二零年一月五日的八点三十"),
        ("10年涨3.5%和3·5%", "十年涨百分之三点五和百分之三点五"),
        ("第2名有2个，共20000元", "第二名有两个，共两万元"),
        ("3-5年，1/3，-5℃", "三到五年，三分之一，负五摄氏度"),
        ("花了$1.5万", "花了一点五万美元"),
        ("电话01012", "电话零一零一二"),
    ],
)
def test_numbers_are_spelled_as_spoken(text, expected):
    assert spell_numbers(text) == expected


def test_a_huge_number_is_read_digit_by_digit():
    assert spell_numbers("9" * 5000 + "th").split() == ["nine"] * 5000
    assert spell_numbers("共" + "9" * 5000) == "共" + "九" * 5000
