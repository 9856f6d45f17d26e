"""Spelling numbers out, in English or Chinese, as a speech recogniser writes them."""

import re
from functools import lru_cache

from .characters import HAN, compiled
from .settings import UNSTATED
from .shorthand import MEASURE, NUMBER, expand_chinese, expand_english, expand_titles

_MINUS = r"(?<![0-9A-Za-z%℃-])[-−](?=[0-9])"
# Longer runs of digits with no commas are telephone numbers and the like.
_LONGEST_AMOUNT = 9

_ENGLISH = rf"""(?ix)
    (?<![0-9])(?P<hour>[012]?[0-9]):(?P<minute>[0-5][0-9])(?![0-9])
  | (?<![0-9/])(?P<numerator>[1-9])/(?P<denominator>[2-9]|10)(?![0-9/])
  | (?P<minus>(?<!\S){_MINUS})? (?P<currency>[$£€¥])? (?P<number>{NUMBER})
    (?: (?P<ordinal>st|nd|rd|th)\b | (?P<plural>(?<=0)'?s)\b | \ ?(?P<unit>%|℃|°C\b|°)
      | \ (?P<scale>thousand|million|billion|trillion)\b )?
"""
_ONES = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    "nineteen",
)
_TENS = "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"
_SCALES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_ORDINALS = {
    **{"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth"},
    **{"nine": "ninth", "twelve": "twelfth"},
}
_ENGLISH_MONEY = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "¥": ("yen", "yen", "sen", "sen"),
}
_ENGLISH_UNITS = {"%": "percent", "℃": "degrees celsius", "°c": "degrees celsius", "°": "degrees"}

_CHINESE = rf"""(?x)
    (?P<year>(?:1[0-9]|20)[0-9][0-9])(?=\ ?(?:[年届级]|财年|赛季|[-—~至到、/][0-9]{{4}}年))
  | (?P<date>[12][0-9]{{3}}[-/.][01]?[0-9][-/.][0-3]?[0-9])(?![0-9])
  | (?P<hour>[012]?[0-9]):(?P<minute>[0-5][0-9])(?![0-9])
  | (?P<numerator>[0-9]{{1,2}})/(?P<denominator>[0-9]{{1,3}})(?![0-9])
  | (?P<range>(?<=[0-9%℃])[-—~](?=[1-9]))
  | (?P<minus>{_MINUS})? (?P<currency>[$£€¥])? (?P<number>{NUMBER})
    (?P<scale>[万亿]*) (?P<unit>%|‰|℃|°[Cc])?
"""
# Newspapers write 3·5%, but 9·11 is a date.
_RAISED_POINT = "(?<=[0-9])·(?=[0-9]+[%‰万亿倍元米吨公])"
_CHINESE_AFTER = {"$": "美元", "£": "英镑", "€": "欧元", "¥": "元", "℃": "摄氏度", "°c": "摄氏度"}
_CHINESE_BEFORE = {"%": "百分之", "‰": "千分之"}


def spell_numbers(text: str, language: str = "auto") -> str:
    """Spell the numbers of normalised text. In a language that we cannot spell, they stay."""
    expands = language != UNSTATED
    if not compiled("[0-9]" if text.isascii() or language != "en" else "[0-9¼½¾⅓⅔]").search(text):
        return expand_titles(text) if language in ("auto", "en") else text
    if language in ("auto", UNSTATED):
        han = 0 if text.isascii() else len(compiled(f"[{HAN}]").findall(text))
        language = "zh" if han and han >= len(compiled("[A-Za-z]+").findall(text)) else "en"
    if language == "zh":
        text = compiled(_RAISED_POINT).sub(".", text)
        return compiled(_CHINESE).sub(_chinese, expand_chinese(text) if expands else text)
    if language != "en":
        return text
    spelled = compiled(_ENGLISH).sub(_spaced_english, expand_english(text) if expands else text)
    return spelled.upper().replace("<UNK>", "<unk>") if text.isupper() else spelled


def _is_code(whole: str) -> bool:
    """Whether the digits are read one by one."""
    digits = whole.replace(",", "")
    limit = _LONGEST_AMOUNT if digits == whole else 15
    return len(digits) > limit or (len(digits) > 1 and digits[0] == "0")


def _spaced_english(match: re.Match[str]) -> str:
    text, (start, end) = match.string, match.span()
    before = " " if start and text[start - 1].isalnum() else ""
    after = " " if text[end : end + 1].isalnum() else ""
    return before + _english(match) + after


def _english(match: re.Match[str]) -> str:
    if match["hour"]:
        minute = int(match["minute"])
        minutes = f"{'oh ' * (minute < 10)}{_words(minute)}" if minute else "o'clock"
        return f"{_words(int(match['hour']))} {minutes}"
    if match["numerator"]:
        count, parts = int(match["numerator"]), int(match["denominator"])
        part = {2: "half", 4: "quarter"}.get(parts) or _ordinal(parts)
        return f"{_words(count)} {part if count == 1 else _plural(part)}"

    number, unit, scale = match["number"], match["unit"], match["scale"]
    is_amount = match["minus"] or match["currency"] or unit or scale
    if match["currency"] and not scale:
        words = _english_money(number, match["currency"])
    elif match["ordinal"] and "." not in number and not _is_code(number):
        words = _ordinal(int(number.replace(",", "")))
    elif not is_amount and compiled("1[1-9][0-9][0-9]|20[0-9][0-9]").fullmatch(number):
        words = _year(int(number))
    else:
        words = _english_decimal(number)
    if match["plural"]:
        words = _plural(words)
    if scale:
        currency = _ENGLISH_MONEY[match["currency"]][1] if match["currency"] else ""
        words = f"{words} {scale} {currency}".rstrip()
    if unit:
        words = f"{words} {_ENGLISH_UNITS[unit.lower()]}"
    return f"minus {words}" if match["minus"] else words


def _english_money(number: str, currency: str) -> str:
    one, many, small_one, small_many = _ENGLISH_MONEY[currency]
    whole, _, cents = number.partition(".")
    if len(cents) not in (0, 2):
        return f"{_english_decimal(number)} {many}"
    large = f"{_english_decimal(whole)} {one if whole == '1' else many}"
    if cents in ("", "00"):
        return large
    small = f"{_words(int(cents))} {small_one if cents == '01' else small_many}"
    return small if whole == "0" else f"{large} {small}"


def _english_decimal(number: str) -> str:
    whole, _, decimals = number.partition(".")
    digits = whole.replace(",", "")
    words = [_words(int(part)) for part in (digits if _is_code(whole) else [digits])]
    if decimals:
        words += ["point", *(_words(int(digit)) for digit in decimals)]
    return " ".join(words)


def _plural(words: str) -> str:
    if words == "half":
        return "halves"
    return words[:-1] + "ies" if words.endswith("y") else words + "s"


@lru_cache(maxsize=4096)
def _words(number: int) -> str:
    if number < 20:
        return _ONES[number]
    size = next(size for size in (*_SCALES, 10) if number >= size)
    count, rest = divmod(number, size)
    head = _TENS[count - 2] if size == 10 else f"{_words(count)} {_SCALES[size]}"
    if not rest:
        return head
    return f"{head} and {_words(rest)}" if rest < 100 <= size else f"{head} {_words(rest)}"


def _ordinal(number: int) -> str:
    *others, last = _words(number).split()
    regular = last[:-1] + "ieth" if last.endswith("y") else last + "th"
    return " ".join([*others, _ORDINALS.get(last, regular)])


def _year(number: int) -> str:
    century, year = divmod(number, 100)
    if century == 20 and year < 10:
        return _words(number)
    ending = "oh " * (year < 10) + _words(year) if year else "hundred"
    return f"{_words(century)} {ending}"


def _chinese(match: re.Match[str]) -> str:
    if match["year"]:
        return _digits(match["year"])
    if match["date"]:
        year, month, day = compiled("[-/.]").split(match["date"])
        return f"{_digits(year)}年{_amount(int(month))}月{_amount(int(day))}日"
    if match["hour"]:
        hour, minute = int(match["hour"]), int(match["minute"])
        minutes = "零" * (minute < 10) + _amount(minute) if minute else ""
        return f"{'两' if hour == 2 else _amount(hour)}点{minutes}"
    if match["numerator"]:
        return f"{_amount(int(match['denominator']))}分之{_amount(int(match['numerator']))}"
    if match["range"]:
        return "到"

    whole, _, decimals = match["number"].partition(".")
    digits = whole.replace(",", "")
    words = _digits(digits) if _is_code(whole) else _amount(int(digits))
    if decimals:
        words += "点" + _digits(decimals)
    is_ordinal = match.string.endswith("第", 0, match.start())
    counts = words == "二" and compiled(MEASURE).match(match.string, match.end("number"))
    if not is_ordinal and (counts or words.startswith(("二千", "二万", "二亿"))):
        words = "两" + words[1:]
    unit = (match["unit"] or match["currency"] or "").lower()
    before = ("负" if match["minus"] else "") + _CHINESE_BEFORE.get(unit, "")
    return before + words + match["scale"] + _CHINESE_AFTER.get(unit, "")


def _digits(digits: str) -> str:
    return "".join(_amount(int(digit)) for digit in digits)


@lru_cache(maxsize=4096)
def _amount(number: int) -> str:
    import cn2an

    return str(cn2an.an2cn(number))
