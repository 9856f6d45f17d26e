"""Writing out the shorthand around numbers, such as ranges, scores and `$3m`, as it is spoken.

Each rule leaves the digits for numbers.py to spell: `$2-3m` becomes `2 to $3 million`.
"""

import re
from collections.abc import Callable, Iterable

from .characters import HAN, compiled

NUMBER = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?"
# Chinese words that count things. 2 is 两 before these, and 二 elsewhere.
MEASURE = (
    "[个位名人次天种条件家只张本台辆架座场项份块元岁倍周点米吨斤套部所枚颗艘千百万亿]"
    "|年(?!级)|小时|分钟|公里|公斤"
)
TITLES = {
    **{"mr": "mister", "mrs": "missus", "dr": "doctor", "jr": "junior", "vs": "versus"},
    **{"prof": "professor", "capt": "captain", "sgt": "sergeant", "lt": "lieutenant"},
    "mt": "mount",
}

# Signs or words of which a text must hold one, which is far quicker to check than the rest: a
# pattern, and what replaces a match, as for `re.sub`.
Rule = tuple[Iterable[str], str, str | Callable[[re.Match[str]], str]]

_START, _END = r"(?<![0-9.,:/-])", r"(?![0-9]|[-.,:/][0-9])"
_CURRENCIES, _TELEPHONE_SIGNS = "$£€¥", "+(-. "
# 555-1234 is a telephone number, but 500-1000 is a range.
_TELEPHONE = rf"""(?x) (?=[0-9+(]) {_START}
(?![12][0-9]{{3}}[-.][01]?[0-9][-.][0-3]?[0-9]{_END}) (?:
    \+[0-9]{{1,3}} (?:[-. ]?\(?[0-9]{{2,4}}\)?){{2,5}}[0-9]
  | \([0-9]{{3,4}}\)\ ?[0-9]{{3,4}}[-. ]?[0-9]{{4}}
  | (?:1-)?[0-9]{{3,4}}(?P<mark>[-.])[0-9]{{2,4}}(?:(?P=mark)[0-9]{{3,4}}){{1,3}}
  | [0-9]{{3}}\ [0-9]{{3,4}}\ [0-9]{{4}}
  | 0[0-9]{{2,3}}[- ][0-9]{{7,8}}
  | (?![0-9]{{2}}0-[1-9][0-9]{{2}}0)[0-9]{{3}}-[0-9]{{4}}
) (?![0-9])"""


def expand_english(text: str) -> str:
    return _apply(_ENGLISH, expand_titles(text))


def expand_chinese(text: str) -> str:
    return _apply(_CHINESE, text)


def expand_titles(text: str) -> str:
    """Write "mr." as "mister", in the case that it has."""
    if not any(map(text.lower().__contains__, TITLES)):
        return text
    return compiled(rf"(?i)(?<![\w'])({'|'.join(TITLES)})(?![\w'])(\.(?=\s))?").sub(_title, text)


def _apply(rules: Iterable[Rule], text: str) -> str:
    holds = text.lower().__contains__
    for signs, pattern, replacement in rules:
        if any(map(holds, signs)):
            text, count = compiled(pattern).subn(replacement, text)
            holds = text.lower().__contains__ if count else holds
    return text


def _title(match: re.Match[str]) -> str:
    short = match[1]
    word = TITLES.get(short.lower(), short)
    return word.upper() if short.isupper() else word.capitalize() if short.istitle() else word


def _one_by_one(match: re.Match[str]) -> str:
    return " ".join(compiled("[0-9]").findall(match[0]))


def _value(number: str) -> float:
    return float(number.replace(",", ""))


_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "t": "trillion"}
_UNITS = {
    **{"km": "kilometer", "cm": "centimeter", "mm": "millimeter", "kg": "kilogram"},
    **{"mg": "milligram", "ml": "milliliter", "lb": "pound", "lbs": "pound", "oz": "ounce"},
    **{"kb": "kilobyte", "mb": "megabyte", "gb": "gigabyte", "tb": "terabyte", "¢": "cent"},
    **{"sec": "second", "secs": "second", "min": "minute", "mins": "minute", "hr": "hour"},
    **{"hrs": "hour", "ms": "millisecond", "kw": "kilowatt", "yd": "yard"},
}
_FIXED_UNITS = {  # Their plurals are not made with an s.
    **{"mph": "miles per hour", "km/h": "kilometers per hour", "kph": "kilometers per hour"},
    **{"hz": "hertz", "khz": "kilohertz", "mhz": "megahertz", "ghz": "gigahertz", "ft": "feet"},
    **{"°f": "degrees fahrenheit", "℉": "degrees fahrenheit", "bn": "billion", "‰": "per mille"},
}
_FRACTIONS = {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_OTHER_MONEY = {"₹": "rupees", "₩": "won", "₽": "rubles"}
_OPERATORS = {"+": "plus", "=": "equals", "×": "times", "÷": "divided by"}
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]}|\\.)?" for month in _MONTHS) + r"|sept\.?"
_DAY = "0?([1-9]|[12][0-9]|3[01])"
_SCALE = f"(?: (?:{'|'.join(_SCALES.values())}))?"
_ENGLISH_RANGE = (
    rf"(?i)(?<![\w.,:/$£€¥])(?<!\w-)([$£€¥]?)({NUMBER})({_SCALE}|%|°[cf]?|℃)"
    rf"(?:-(?!-)|[–~]| [–-] )(-?)([$£€¥]?)({NUMBER}){_END}"
)


def _english_range(match: re.Match[str]) -> str:
    currency, low, unit, minus, again, high = match.groups()
    is_years = compiled("(?:1[5-9]|20)[0-9]{2}").fullmatch(low) and len(high) == 2  # 1990-95
    rises = _value(low) < _value(high) and not (high[0] == "0" and "." not in high)
    if not (rises or is_years or currency or unit or minus):
        return match[0]  # A score or a code, such as 3-1 or 24-7.
    has_cents = low[-3:-2] == "." and not unit
    return f"{currency * has_cents}{low}{unit} to {minus}{again or currency}{high}"


def _mixed_number(match: re.Match[str]) -> str:
    part = {"2": "a half", "4": "a quarter"}.get(match[2]) or match[3] or f"1/{match[2]}"
    return f"{match[1]} and {part}"


def _month(short: str) -> str:
    return next((month for month in _MONTHS if month[:3] == short[:3].lower()), short)


def _slashed_date(match: re.Match[str]) -> str:
    """The month is taken to come first, unless it cannot."""
    month, day = int(match[1]), int(match[2])
    if month > 12:
        month, day = day, month
    return f"{_MONTHS[month - 1]} {day}th {match[3]}" if month <= 12 else match[0]


_ENGLISH: tuple[Rule, ...] = (
    (
        "-",
        rf"{_START}([12][0-9]{{3}})-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01]){_END}",
        lambda date: f"{_MONTHS[int(date[2]) - 1]} {int(date[3])}th {date[1]}",
    ),
    ("/", rf"{_START}{_DAY}/{_DAY}/([12][0-9]{{3}}){_END}", _slashed_date),
    (
        [month[:3] for month in _MONTHS],
        rf"(?i)\b({_MONTH}) {_DAY}(?:st|nd|rd|th)?(?![\w%]){_END}"
        r"(?! (?:people|men|miles|times|percent|more|of|years|days|hours|minutes)\b)",
        lambda date: f"{_month(date[1])} {date[2]}th",
    ),
    (
        [month for month in _MONTHS if month != "may"],
        rf"(?i){_START}(?<![\w$£€¥]){_DAY} ({'|'.join(_MONTHS)})\b(?! [0-9]{{1,2}}th)",
        r"\1th of \2",
    ),
    (_TELEPHONE_SIGNS, _TELEPHONE, _one_by_one),
    (("call", "dial"), rf"(?i)(?<=call |dial )(?:[0-9]11|999|112|[0-9]{{5,}}){_END}", _one_by_one),
    (
        ("call", "dial", "phone", "tel", "fax", "number"),
        r"(?i)\b((?:call|dial|(?:tele)?phone|tel|fax|number)(?: (?:me|us|at|on|is)){0,2}[.:]? )"
        rf"([0-9]{{3}}[-. ]?[0-9]{{4}}){_END}",
        lambda number: number[1] + " ".join(filter(str.isdigit, number[2])),
    ),
    (
        _FRACTIONS,
        "([0-9]?) ?([¼½¾⅓⅔])",
        lambda part: f"{part[1]} {_FRACTIONS[part[2]]}",
    ),
    ("/", rf"{_START}([0-9]+) (?:1/([2-9])|([2-9]/[2-9])){_END}", _mixed_number),
    (_CURRENCIES, r"(?<![0-9])(?<![0-9] )([$£€¥]) (?=[0-9.])", r"\1"),
    (_CURRENCIES, rf"(?<=[$£€¥])([0-9]*\.[0-9]){_END}(?! ?[A-Za-z–-])", r"\g<1>0"),
    (_CURRENCIES, r"(?<=[$£€¥])\.(?=[0-9])", "0."),
    ("-−", r"(?<![^\s(])[-−](?=[$£€¥.][0-9])|(?<=[(=])[-−](?=[0-9])", " minus "),
    (_CURRENCIES, r"([$£€¥])[-−](?=[0-9])", r"minus \1"),
    (".", r"(?<![^\s(])\.[0-9]+", lambda decimals: f"point {_one_by_one(decimals)}"),
    (_CURRENCIES, rf"{_START}({NUMBER}) ?([$£€¥])(?! ?[0-9])", r"\2\1"),
    (
        _CURRENCIES,
        rf"(?i)([$£€¥](?:{NUMBER}[-–])?{NUMBER})"
        r" ?(k|m(?:[mn]|il|ln)?|b(?:n|il|ln)?|t(?:n|rn)?)\b(?!-[a-z])",
        lambda money: f"{money[1]} {_SCALES[money[2][0].lower()]}",
    ),
    (":", r"(?i)(?<=[0-9]:[0-9]{2})[-–~](?=[0-9]{1,2}:)", " to "),
    (("am", "pm", ".m"), r"(?i)(?<![0-9.])([01]?[0-9])\.([0-5][0-9] ?[ap]\.?m\b)", r"\1:\2"),
    (("m-", "m–"), r"(?i)([0-9] ?[ap]m)[-–](?=[0-9])", r"\1 to "),
    ("-–", r"(?i)(?:(?<=[0-9](?:st|nd|rd|th))|(?<=0s))[-–](?=[0-9]+(?:st|nd|rd|th|s)\b)", " to "),
    (":", r"(?i)(?<=[0-9]):00(?= ?[ap]\.?m\b)", ""),
    ("-–~", _ENGLISH_RANGE, _english_range),
    (
        _FIXED_UNITS,
        rf"(?i)(?<=[0-9]) ?({'|'.join(_FIXED_UNITS)})(?!\w)",
        lambda unit: f" {_FIXED_UNITS.get(unit[1].lower(), unit[1])}",
    ),
    (
        _OTHER_MONEY,
        rf"([₹₩₽]) ?({NUMBER}{_SCALE})",
        lambda money: f"{money[2]} {_OTHER_MONEY[money[1]]}",
    ),
    (_OPERATORS, r"(?<=[0-9]) ?([+=×÷]) ?(?=[0-9])", lambda sign: f" {_OPERATORS[sign[1]]} "),
    ("+", r"(?<![^\s(])\+(?=[$£€¥]?[0-9])|(?<=[0-9])\+(?!\S)", " plus "),
    ("'", r"""(?<![0-9])([3-7])' ?(1?[0-9])(?:"|'')""", r"\1 foot \2"),
    (".", r"(?<=[0-9]\.)([0-9]{1,3})\.(?=[0-9]{1,3}(?![0-9.]))", r"\1 point "),
    (
        _UNITS,
        rf"(?i){_START}({NUMBER}) ?({'|'.join(_UNITS)})(?!\w)",
        lambda size: f"{size[1]} {_UNITS.get(size[2].lower(), size[2])}{'s' * (size[1] != '1')}",
    ),
    (("#", "no."), r"(?i)(?<![\w&])(?:#|no\. ?)(?=[0-9]+\b)", "number "),
)

_HAN_DIGITS = str.maketrans("0123456789", "零一二三四五六七八九", " ")
_AMOUNT = rf"(?:{MEASURE}|[%‰℃°度月日号页楼室层级秒克])"
_YEAR = "(?:1[89]|20)[0-9]{2}"
_WINS = (
    "[获战险完大力击绝横落惜告]?[胜败负平]|[输赢夺]|不敌|领先|落后|淘汰|逆转|横扫|轻取|力克|拿下"
)


_HAN_UNITS = {
    **{"km/h": "公里每小时", "km": "公里", "cm": "厘米", "mm": "毫米", "kg": "公斤", "mg": "毫克"},
    **{"ml": "毫升", "m²": "平方米", "㎡": "平方米", "km²": "平方公里", "m³": "立方米"},
}
_ONE_IN = {":": "1比{}", "/": "{}分之1"}
_HAN_OPERATORS = {"+": "加", "=": "等于", "×": "乘", "÷": "除以"}
# What a year may stand before without 年: 2019款, 2022北京冬奥会.
_OF_A_YEAR = f"款|版|春晚|春运|高考|[{HAN}]{{0,3}}(?:奥运|冬奥|亚运|世界杯|欧洲杯|世博)"


def _han_digits(match: re.Match[str]) -> str:
    return _one_by_one(match).translate(_HAN_DIGITS)


def _years(match: re.Match[str]) -> str:
    first, last, text = match[1], match[2], match.string
    named = compiled("年|赛季|学年|财年|届").match(text, match.end())
    is_round = first.endswith("00") and last.endswith("00")
    counts = compiled(_AMOUNT).match(text, match.end())
    if named or (len(last) == 4 and first < last and not is_round and not counts):
        return f"{first}到{last}".translate(_HAN_DIGITS)
    return match[0]


def _score(match: re.Match[str]) -> str:
    """Tell 以3-1获胜 and 16:9 from the range 3-5年 and the time 8:30."""
    (first, mark, second), text = match.groups(), match.string
    is_time = mark == ":" and int(first) < 25 and len(second) == 2 and second < "60"
    is_range = mark == "-" and (int(first) < int(second) or int(first) > 150)
    follows = text.endswith(
        ("以", "比分", "比分为", "比分是", "战成", "比例", "比例为"), 0, match.start()
    )
    if mark == "-" and compiled(_AMOUNT).match(text, match.end()):
        return match[0]
    if follows or compiled(_WINS).match(text, match.end()) or not (is_time or is_range):
        return f"{first}比{second}"
    return match[0]


_CHINESE: tuple[Rule, ...] = (
    ("-–—~", r"(?<=[0-9%℃])(?: [-–—~] |–|——)(?=-?[0-9])", "-"),
    ("年月日号点时", r"(?<=[0-9][年月日号点时])[-–—~](?=[0-9]{1,4}[年月日号点时])", "到"),
    (_TELEPHONE_SIGNS, _TELEPHONE, _han_digits),
    (
        "电拨热号邮客波手",
        rf"((?:电话|拨打?|热线|客服|手机号?|号码|致电|邮编|尾号|波音)[是为: ]?)"
        rf"([0-9]{{3,}}+)(?!{_AMOUNT}|[.多余])",
        lambda number: number[1] + number[2].translate(_HAN_DIGITS),
    ),
    ("打", rf"(?<=打)(?:11[049]|12[02])(?![0-9.]|{_AMOUNT})", _han_digits),
    ("·", r"(?<![0-9])1?[0-9]·[0-3][0-9](?![0-9%‰万亿倍元米吨公])", _han_digits),
    ("-—~/至到", rf"{_START}({_YEAR})[-—~/至到]({_YEAR}|[0-9]{{2}}){_END}", _years),
    (("19", "20"), rf"{_START}(?:19|20)[0-9]{{2}}(?={_OF_A_YEAR})", _han_digits),
    ("年", rf"{_START}[0-9]{{2}}(?=年1?[0-9]月)", _han_digits),
    (
        "-/.",
        rf"{_START}({_YEAR})(?:[-/.](0[1-9]|1[0-2])|/([1-9])){_END}(?:月|(?!{_AMOUNT}))",
        r"\1年\2\3月",
    ),
    ("0", r"(?<![0-9.])0(?=[1-9][月日时点])|(?<=月)0(?=[1-9]号)", ""),
    (":", rf"{_START}0?([012]?[0-9]):([0-5][0-9]):0?([0-5]?[0-9]){_END}", r"\1点\2分\3秒"),
    (":/", rf"{_START}1([:/])(10{{3,}}){_END}", lambda ratio: _ONE_IN[ratio[1]].format(ratio[2])),
    ("-:", r"(?<![0-9A-Za-z.:/-])([0-9]{1,3})([-:])([0-9]{1,3})" + _END, _score),
    # The hyphen of a model's name, as in 运-20, is silent. That of 气温-5℃ is a minus.
    (
        "-",
        rf"(?<=[{HAN}])(?<![为是到至于约达了温额值数率长差分得加减乘以和与或从在低高拔跌涨幅])"
        r"-(?=[0-9]++(?![.~%℃°度元万亿]|[到至]-))",
        "",
    ),
    ("%‰", rf"(?<![0-9.])({NUMBER})[-—~到至]({NUMBER})([%‰])", r"\1\3到\2\3"),
    ("2", rf"(?<![0-9.第-])2[-—~到至](?=[3-9](?:{MEASURE}))", "两到"),
    ("-—~", r"(?<=[0-9%℃])[-—~](?=-[0-9]|0\.|0?[0-9]:)|(?<=°[Cc])[-—~](?=-?[0-9])", "到"),
    (_CURRENCIES, r"(?<![0-9A-Za-z%℃-])[-−](?=[$£€¥][0-9])", "负"),
    (_CURRENCIES, rf"{_START}({NUMBER})([$£€¥])(?![0-9])", r"\2\1"),
    (".", rf"(?:^|(?<=[ {HAN}]))\.(?=[0-9]+[%‰])", "0."),
    (
        ("m", "kg", "㎡"),
        rf"(?i)(?<=[0-9]) ?({'|'.join(_HAN_UNITS)})(?![a-z²/])",
        lambda unit: _HAN_UNITS.get(unit[1].lower(), unit[1]),
    ),
    (_HAN_OPERATORS, r"(?<=[0-9]) ?([+=×÷]) ?(?=[0-9])", lambda sign: _HAN_OPERATORS[sign[1]]),
)
