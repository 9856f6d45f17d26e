"""Finding card, phone and account numbers, email addresses and keys, so that no model learns them.

Each becomes `<unk>`, which a model never writes. docs/privacy.md lists what goes and what stays.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from ..vocabulary.ids import UNKNOWN_TOKEN
from .characters import HAN, compiled

Span = tuple[int, int]

_LEAST_DIGITS = 7
# One character for one, so that a place in the folded text is the same place in the original.
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_HALF_WIDTH |= dict.fromkeys([*range(0x2010, 0x2014), 0x2212], ord("-"))

_LETTER = rf"[^\W{HAN}]"
_EMAIL = (
    rf"(?<!{_LETTER})(?<![.+%'-])(?:{_LETTER}|[.+%'-])++(?:@| @ |\ ?[\[(](?i:at)[\])]\ ?)"
    rf"(?:(?:{_LETTER}|-)++(?:\.| \. (?=com|org|net|edu)))+[^\W\d_{HAN}]{{2,}}"
)

# Digits in groups: 4111 1111, +1 (415) 555-0123, 123-45-6789. Times and dates are matched first so
# that "2021-03-05 12:30" is not taken for one.
_NUMBER = r"""(?x) (?=[\d+(]) (?<!\d) (?:
    (?: (?:1\d|20)\d\d(?P<a>[-./])[01]?\d(?P=a)[0-3]?\d
      | [0-3]?\d(?P<b>[-./])[0-3]?\d(?P=b)(?:19|20)\d\d
      | [012]?\d:[0-5]\d(?::[0-5]\d)? | \d{1,3}(?:,\d{3}){1,4} ) (?![-.,]?\d)
  | (?P<digits> \+?\(?\d++ (?:
        (?:\)[-. ]?|[-. ]?\(|\ -\ |[-./ ]) (?!\d\d?:\d\d|\d{1,3},\d{3}\b) \d++
    )*+ )
)"""
_THOUSANDS = r"[1-9]\d{0,2}(?:(?:\.\d{3}){1,2}|(?: \d{3}){1,2}|(?:[. ]\d{3})*[. ]000)"
_AMOUNT = r"[1-9]\d{0,8}(?:\.\d{1,4})?"
_CURRENCY = "$£€¥￥₹₽"
_UNIT = (
    r"(?i) ?(?:[$£€¥₹₽%元块万亿吨米人次名例份件余]|[美欧日港]元|平方|公里|公斤|"
    r"(?:dollar|euro|pound|yen|yuan|usd|eur|gbp|rmb|people|km|mile|tonne|ton|byte)s?\b)"
)
_IBAN = r"(?a)\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: [A-Z\d]{1,3}\b)?"

_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_RARER_DIGIT_NAMES = "zero", *_DIGIT_NAMES[2:]
_DIGIT_NAME = f"(?:{'|'.join(_DIGIT_NAMES)}|oh|double)"
_SPOKEN = rf"(?ai)\b{_DIGIT_NAME}(?:[ ,-]{{1,2}}{_DIGIT_NAME}\b){{{_LEAST_DIGITS - 1},}}"
_SPOKEN_CHINESE = f"[零〇幺一二三四五六七八九]{{{_LEAST_DIGITS},}}"
_COUNTING = (
    " ".join(_DIGIT_NAMES),
    " ".join(_DIGIT_NAMES[::-1]),
    "零一二三四五六七八九八七六五四三二一零",
)

# What a key may hold: ASCII without spaces, brackets, quotes, commas and colons.
_UNBROKEN = r"[!\#-&*+\--9=@-Z^_a-z~]"
# After one of these words, even a short value is private: "PIN 4821", "password: swordfish".
_SECRET = r"(?:\b(?:password|passcode|passphrase|passwd|pwd|api[ _]?key)|密码|口令)"
_LABEL = (
    r"(?:\b(?:card|account|acct|phone|tel|mobile|fax|pin|cvv|cvc|otp|ssn|login|username|passport"
    r"|(?:verification|security|access|sort|confirmation) code|ending (?:in|with))"
    r"|卡号|[账帐][号户]|验证码|电话|手机号|尾号|身份证号?|微信号?|qq号?)"
)
_LABELLED = rf"""(?aix)
    (?:{_SECRET}|{_LABEL}) (?:\ (?:number|no\.?|code)|号?码)?
    (?:\ is|\ was|[是为])? [ :=\#"']{{0,3}}
    (?P<value> (?=[!-~]{{0,40}}\d) [a-z\d]{_UNBROKEN}{{2,}} )
  | {_SECRET} (?:\ ?[:=]\ ?["']?|[是为]|\ is\ ["']) (?P<word>{_UNBROKEN}{{4,}})
"""
_ANY_SECRET = "passw", "passc", "passph", "pwd", "key", "密码", "口令"

_LEAST_KEY, _LEAST_KEY_OF_LETTERS = 7, 24


def hide_private(text: str) -> tuple[str, int]:
    """Return `text` with `<unk>` in place of each private stretch, and how many there were."""
    pieces, end = [], 0
    for start, stop in sorted(_find(text)):
        if start >= end:
            pieces += [text[end:start], UNKNOWN_TOKEN]
        end = max(end, stop)
    return "".join([*pieces, text[end:]]), len(pieces) // 2


def _find(text: str) -> Iterator[Span]:
    if not text.isascii():
        if compiled("[０-９Ａ-Ｚａ-ｚ＠]").search(text):
            text = text.translate(_HALF_WIDTH)
        else:
            text = compiled("[\u2010-\u2013\u2212]").sub("-", text.replace("：", ":"))
        yield from _spoken(_SPOKEN_CHINESE, text)
    lower = text.lower()
    # Each search is made only where a far cheaper test says that it may find something.
    if any(map(lower.__contains__, _RARER_DIGIT_NAMES)):
        yield from _spoken(_SPOKEN, text)
    if "@" in text or "at]" in text or "at)" in text:
        yield from (match.span() for match in compiled(_EMAIL).finditer(text))
    has_digit = compiled("[0-9]" if text.isascii() else r"\d").search(text)
    if has_digit or any(map(lower.__contains__, _ANY_SECRET)):
        for match in compiled(_LABELLED).finditer(text):
            value = match["value"] or match["word"]
            if match["word"] or not _is_ordinary(match):
                yield match.end() - len(value), match.end() - len(value) + len(value.rstrip(".!"))
    if has_digit:
        yield from (match.span() for match in compiled(_IBAN).finditer(text))
        for match in compiled(_NUMBER).finditer(text):
            if match["digits"] and len(match[0]) >= _LEAST_DIGITS and _is_private_number(match):
                yield match.span()
    elif text.isupper() or not compiled("[A-Z](?<=[a-z].)").search(text):
        return
    least = _LEAST_KEY if has_digit else _LEAST_KEY_OF_LETTERS
    for match in compiled(f"(?<!{_UNBROKEN}){_UNBROKEN}{{{least},}}+").finditer(text):
        if _is_key(match[0]):
            yield match.start(), match.start() + len(match[0].rstrip(".!"))


def _spoken(pattern: str, text: str) -> Iterator[Span]:
    """Find digits that a transcript writes as words. Counting up or down is no secret."""
    for match in compiled(pattern).finditer(text):
        words = compiled("[ ,-]+").sub(" ", match[0].lower())
        is_varied = len(set(words.split() if words.isascii() else words)) > 1
        if is_varied and not any(words in counting for counting in _COUNTING):
            yield match.span()


def _is_ordinary(labelled: re.Match[str]) -> bool:
    """Whether what follows a word such as "phone" is a count or a date: "phone 20th", 电话300次."""
    value = labelled["value"].rstrip(".!")
    if len(value) < 3 or not any(map(str.isdigit, value)):
        return True
    is_code = compiled("(?i)pin|cv|otp|code|pass|login|name|ending|[码号]").search(labelled[0])
    if not is_code and compiled(r"(?:19|20)\d\d|[A-Za-z]+\d\d?").fullmatch(value):
        return True
    known = r"\d+(?:st|nd|rd|th|[ap]m|-[a-z-]+)|\d+\.\d\d?|11[029]|120|911"
    counts = compiled(f"{_UNIT}|[年月日个多]").match(labelled.string, labelled.end())
    return bool(counts or compiled(known).fullmatch(value))


def _is_private_number(match: re.Match[str]) -> bool:
    number, text = match[0], match.string
    groups = compiled(r"\d+").findall(number)
    digits = "".join(groups)
    if len(digits) < _LEAST_DIGITS:
        return False
    is_year = compiled(r"(?:1\d|20)\d\d").fullmatch
    if len(groups) > 1 and all(is_year(group) for group in groups):
        return False
    if len(digits) < 9 and any(map(is_year, number.split())):
        return False  # "In 2019 100 men"
    if compiled(_THOUSANDS).fullmatch(number) and not (len(digits) == 9 and " " in number):
        return False
    if compiled(r"\d{1,9}\.\d{1,2}|\d{1,3}\.\d{1,8}").fullmatch(number):
        return False
    if len(groups) <= 2 and all(
        compiled(r"[1-9]\d{0,2}0{1,9}").fullmatch(group) for group in groups
    ):
        return False  # A round amount, or a range of two.
    priced = text[max(match.start() - 2, 0) : match.start()].rstrip().endswith(tuple(_CURRENCY))
    is_amount = compiled(f"{_AMOUNT}(?:-{_AMOUNT})?").fullmatch(number)
    return not (is_amount and (priced or compiled(_UNIT).match(text, match.end())))


def _is_key(chunk: str) -> bool:
    """Whether letters and digits mix as in a password or a serial number, and not as in `mp3`."""
    if chunk.isalpha() and len(chunk) < _LEAST_KEY_OF_LETTERS:
        return False
    for word in compiled("[A-Za-z0-9]{7,}").findall(chunk):
        runs = compiled("[0-9]+|[A-Za-z]+").findall(word)
        if len(runs) == 1:
            switches = sum(a.islower() and b.isupper() for a, b in pairwise(word))
            if len(word) >= _LEAST_KEY_OF_LETTERS and switches >= len(word) / 5:
                return True
        elif (
            len(word) >= 16
            or (len(word) >= 8 and len(runs) >= 4)
            or compiled("[A-Za-z][0-9]{5}|[0-9]{5}[A-Za-z]+[0-9]|[A-Za-z]{5}[0-9]{3}").search(word)
        ):
            return True
    if len(chunk) >= 16 and len(compiled("(?=[a-zA-Z][0-9]|[0-9][a-zA-Z])").findall(chunk)) >= 5:
        return True
    # A sign among the letters, as in P@ssw0rd.
    has_sign = compiled(r"[A-Za-z0-9][@$!#%^&*][A-Za-z0-9]").search(chunk)
    return bool(
        has_sign and compiled("[A-Za-z][0-9]+[A-Za-z]|[A-Za-z]{3}[@$!#][0-9]{3}").search(chunk)
    )
