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
TITLES = {"mr": "mister", "mrs": "missus", "dr": "doctor", "jr": "junior", "vs": "versus"}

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
    lower = text.lower()
    if not ("mr" in lower or "dr" in lower or "jr" in lower or "vs" in lower):
        return text
    return compiled(rf"(?i)(?<![\w'])({'|'.join(TITLES)})(?![\w'])(\.(?=\s))?").sub(_title, text)


def _apply(rules: Iterable[Rule], text: str) -> str:
    holds = text.lower().__contains__
    for signs, pattern, replacement in rules:
        if any(map(holds, signs)):
            text = compiled(pattern).sub(replacement, text)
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
}
_SCALE = f"(?: (?:{'|'.join(_SCALES.values())}))?"
_ENGLISH_RANGE = (
    rf"(?i)(?<![\w.,:/$£€¥])(?<!\w-)([$£€¥]?)({NUMBER})({_SCALE}|%|°[cf]?|℃)"
    rf"(?:-(?!-)|[–~]| – )(-?)([$£€¥]?)({NUMBER}){_END}"
)


def _english_range(match: re.Match[str]) -> str:
    currency, low, unit, minus, again, high = match.groups()
    is_years = compiled("(?:1[5-9]|20)[0-9]{2}").fullmatch(low) and len(high) == 2  # 1990-95
    rises = _value(low) < _value(high) and not (high[0] == "0" and "." not in high)
    if not (rises or is_years or currency or unit or minus):
        return match[0]  # A score or a code, such as 3-1 or 24-7.
    has_cents = low[-3:-2] == "." and not unit
    return f"{currency * has_cents}{low}{unit} to {minus}{again or currency}{high}"


_ENGLISH: tuple[Rule, ...] = (
    (
        "-",
        rf"{_START}([12][0-9]{{3}})-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01]){_END}",
        lambda date: f"{_MONTHS[int(date[2]) - 1]} {int(date[3])}th {date[1]}",
    ),
    (_MONTHS, rf"(?i)\b({'|'.join(_MONTHS)}) 0?([1-9]|[12][0-9]|3[01])(?![\w%]){_END}", r"\1 \2th"),
    (_TELEPHONE_SIGNS, _TELEPHONE, _one_by_one),
    (("call", "dial"), rf"(?i)(?<=call |dial )(?:[0-9]11|999|112|[0-9]{{5,}}){_END}", _one_by_one),
    (_CURRENCIES, r"(?<=[$£€¥])\.(?=[0-9])", "0."),
    ("-−", r"(?<![^\s(])[-−](?=[$£€¥.][0-9])", "minus "),
    (_CURRENCIES, r"([$£€¥])[-−](?=[0-9])", r"minus \1"),
    (".", r"(?<![^\s(])\.[0-9]+", lambda decimals: f"point {_one_by_one(decimals)}"),
    (_CURRENCIES, rf"{_START}({NUMBER}) ?([$£€¥])(?! ?[0-9])", r"\2\1"),
    (
        _CURRENCIES,
        rf"(?i)([$£€¥](?:{NUMBER}[-–])?{NUMBER}) ?(k|m[mn]?|bn?|tn?)\b(?!-[a-z])",
        lambda money: f"{money[1]} {_SCALES[money[2][0].lower()]}",
    ),
    (":", r"(?i)(?<=[0-9]:[0-9]{2})[-–~](?=[0-9]{1,2}:)", " to "),
    (":", r"(?i)(?<=[0-9]):00(?= ?[ap]\.?m\b)", ""),
    ("-–~", _ENGLISH_RANGE, _english_range),
    ("°℉", r"(?i)(?<=[0-9]) ?(?:°f\b|℉)", " degrees fahrenheit"),
    (("mph",), r"(?i)(?<=[0-9]) ?mph\b", " miles per hour"),
    (
        _UNITS,
        rf"(?i){_START}({NUMBER}) ?({'|'.join(_UNITS)})(?!\w)",
        lambda size: f"{size[1]} {_UNITS.get(size[2].lower(), size[2])}{'s' * (size[1] != '1')}",
    ),
    ("#", r"(?<![\w&])#(?=[0-9]+\b)", "number "),
)

_HAN_DIGITS = str.maketrans("0123456789", "零一二三四五六七八九", " ")
_AMOUNT = rf"(?:{MEASURE}|[%‰℃°度月日号页楼室层级秒克])"
_YEAR = "(?:1[89]|20)[0-9]{2}"
_WINS = "[获战险完大力击绝横]?[胜败负平]|不敌|惜败|告负|领先|落后|淘汰|逆转|横扫|轻取|力克|拿下|夺"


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
    (_TELEPHONE_SIGNS, _TELEPHONE, _han_digits),
    (
        "电拨热号邮",
        rf"((?:电话|拨打|热线|手机号|号码|致电|邮编|尾号)[是为: ]?)"
        rf"([0-9]{{3,}}+)(?!{_AMOUNT}|[.多余])",
        lambda number: number[1] + number[2].translate(_HAN_DIGITS),
    ),
    ("-—~/至到", rf"{_START}({_YEAR})[-—~/至到]({_YEAR}|[0-9]{{2}}){_END}", _years),
    (
        "-/.",
        rf"{_START}({_YEAR})(?:[-/.](0[1-9]|1[0-2])|/([1-9])){_END}(?:月|(?!{_AMOUNT}))",
        r"\1年\2\3月",
    ),
    ("0", r"(?<![0-9.])0(?=[1-9][月日时点])|(?<=月)0(?=[1-9]号)", ""),
    (":", rf"{_START}0?([012]?[0-9]):([0-5][0-9]):([0-5][0-9]){_END}", r"\1点\2分\3秒"),
    ("-:", r"(?<![0-9A-Za-z.:/-])([0-9]{1,3})([-:])([0-9]{1,3})" + _END, _score),
    # The hyphen of a model's name, as in 运-20, is silent. That of 气温-5℃ is a minus.
    (
        "-",
        rf"(?<=[{HAN}])(?<![为是到至于约达了温额值数率长差分得加减乘以和与或从在])"
        r"-(?=[0-9]++(?![.~%℃°度元万亿]|[到至]-))",
        "",
    ),
    ("%‰", rf"(?<![0-9.])({NUMBER})[-—~到至]({NUMBER})([%‰])", r"\1\3到\2\3"),
    ("2", rf"(?<![0-9.第-])2[-—~到至](?=[3-9](?:{MEASURE}))", "两到"),
    ("-—~", r"(?<=[0-9%℃])[-—~](?=-[0-9]|0\.|0?[0-9]:)|(?<=°[Cc])[-—~](?=-?[0-9])", "到"),
    (_CURRENCIES, r"(?<![0-9A-Za-z%℃-])[-−](?=[$£€¥][0-9])", "负"),
)
