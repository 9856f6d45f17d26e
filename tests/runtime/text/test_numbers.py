import pytest

from lmtool.runtime.text.numbers import spell_numbers
from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer

ASR = {"numbers": "spell", "punctuation": "drop", "contractions": "keep"}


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
        ("mp3 007 1-2", "mp three zero zero seven one to two"),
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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$7.5B", "seven point five billion dollars"),
        ("£3m", "three million pounds"),
        ("$20K", "twenty thousand dollars"),
        ("$2-3 million", "two to three million dollars"),
        ("$2m-$3m", "two million to three million dollars"),
        ("€1.2bn", "one point two billion euros"),
        ("$5-10", "five to ten dollars"),
        ("$.75", "seventy five cents"),
        ("-$40", "minus forty dollars"),
        ("50€", "fifty euros"),
        (".5 percent", "point five percent"),
        (".25%", "point two five percent"),
        ("5-10%", "five to ten percent"),
        ("1990–1995", "nineteen ninety to nineteen ninety five"),
        ("1990-95", "nineteen ninety to ninety five"),
        ("500-1000", "five hundred to one thousand"),
        ("won 3-1", "won three one"),
        ("COVID-19", "covid nineteen"),
        ("Mr. Hale", "mister hale"),
        ("MRS HALE AND DR JONES", "missus hale and doctor jones"),
        ("call 555-1234", "call five five five one two three four"),
        ("(415) 555-0123", "four one five five five five zero one two three"),
        ("call 911", "call nine one one"),
        ("2021-03-05", "march fifth twenty twenty one"),
        ("March 22, 2005", "march twenty second two thousand and five"),
        ("7:00 pm", "seven pm"),
        ("9:00-10:30", "nine o'clock to ten thirty"),
        ("1 km at 70°F", "one kilometer at seventy degrees fahrenheit"),
        ("1,000,012 in 1900", "one million and twelve in nineteen hundred"),
        ("the 112th and 40th", "the one hundred and twelfth and fortieth"),
        ("$ 5 or $1.5", "five dollars or one dollar fifty cents"),
        ("$3 mil, ₹500", "three million dollars five hundred rupees"),
        ("5 - 10%", "five to ten percent"),
        ("(-5) +5%", "minus five plus five percent"),
        ("60 km/h, 3GHz", "sixty kilometers per hour three gigahertz"),
        ("1 1/2 or 2¾ or ½", "one and a half or two and three quarters or one half"),
        ("Mar. 5 or 5 March", "march fifth or fifth of march"),
        ("25/3/2021", "march twenty fifth twenty twenty one"),
        ("they march 20 miles", "they march twenty miles"),
        ("10am-3.30pm", "ten am to three thirty pm"),
        ("Prof. Lee at No. 5", "professor lee at number five"),
        ("phone 555 1234", "phone five five five one two three four"),
        ("2+2=4", "two plus two equals four"),
        ("好 3", "好 three"),
    ],
)
def test_an_english_model_reads_shorthand_aloud(text, expected):
    assert Tokenizer(TextSettings(language="en", **ASR)).tokenize(text) == expected.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("会议在8：30开始", "会议在八点三十开始"),
        ("3.5%；", "百分之三点五"),
        ("2021年03月05日", "二零二一年三月五日"),
        ("2021/03发布", "二零二一年三月发布"),
        ("2023-2024赛季", "二零二三到二零二四赛季"),
        ("2011-12赛季", "二零一一到一二赛季"),
        ("1000-2000元", "一千到两千元"),
        ("运-20", "运二十"),
        ("歼-10战机", "歼十战机"),
        ("以3-1获胜", "以三比一获胜"),
        ("0-3不敌", "零比三不敌"),
        ("以21:15获胜", "以二十一比十五获胜"),
        ("屏幕16:9", "屏幕十六比九"),
        ("以3-5年为期", "以三到五年为期"),
        ("2-3个", "两到三个"),
        ("气温-10~-5℃", "气温负十到负五摄氏度"),
        ("北京-3℃", "北京负三摄氏度"),
        ("涨5-10%", "涨百分之五到百分之十"),
        ("0.3-0.5米", "零点三到零点五米"),
        ("8:30-9:00", "八点三十到九点"),
        ("电话是0755-5550123", "电话是零七五五五五五零一二三"),
        ("拨打12345", "拨打一二三四五"),
        ("138 0013 8000", "一三八零零一三八零零零"),
        ("2019–2020", "二零一九到二零二零"),
        ("1949年-1976年", "一九四九年到一九七六年"),
        ("3 - 5天", "三到五天"),
        ("2022北京冬奥会", "二零二二北京冬奥会"),
        ("1-2输给", "一比二输给"),
        ("海拔-154米", "海拔负一百五十四米"),
        ("1:1000", "一比一千"),
        ("快打120", "快打一二零"),
        ("5·12地震", "五一二地震"),
        ("5kg和100$", "五公斤和一百美元"),
        ("iPhone 15 Pro", "iphone十五pro"),
    ],
)
def test_a_chinese_model_reads_shorthand_aloud(text, expected):
    assert "".join(Tokenizer(TextSettings(language="zh", **ASR)).tokenize(text)) == expected


def test_another_language_gets_no_english_words():
    assert spell_numbers("dr. weber zahlt 1.250,50 euro", "de") == "dr. weber zahlt 1.250,50 euro"


def test_a_file_that_names_no_language_keeps_the_rules_that_it_was_trained_by():
    stored = TextSettings(script="simplified", **ASR).to_json()
    del stored["language"], stored["control_characters"]
    tokenize = Tokenizer(TextSettings.from_json(stored)).tokenize
    assert tokenize("Mr. Hale 5-10%") == ["mr", "hale", "five", "ten", "percent"]
    assert "".join(tokenize("乾县以3-1获胜")) == "干县以三到一获胜"
