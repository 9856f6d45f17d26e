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
_COMMON_DOMAIN = r"(?i:com|org|net|edu|gov|io|co|cn|uk|de)(?![A-Za-z])"
_DOT = r"\ ?[\[({](?i:dot|\.)[\])}]\ ?|\ (?i:dot)\ "
# A plain address may end in any domain. One that is spaced out or disguised needs a common one.
_EMAIL = rf"""(?x)
    (?: (?<!{_LETTER})(?<![.+'’&-]) (?:{_LETTER}|[.+'’&-])++ | "[^"@]{{1,64}}" )
    (?: (?:@|%40|\ ?[\[({{](?i:at)[\])}}]\ ?)
        (?:(?:{_LETTER}|-)++(?:\.|{_DOT}))+ [^\W\d_{HAN}]{{2,}}
      | (?:\ ?@\ ?|\#) (?:(?:{_LETTER}|-)++(?:\ ?\.\ ?|。|{_DOT})){{1,4}} {_COMMON_DOMAIN}
      | \ (?i:at)\ (?:(?:{_LETTER}|-)++(?:{_DOT})){{1,4}} {_COMMON_DOMAIN} )
  | [{HAN}]{{1,4}}@(?:[a-z\d-]{{1,63}}\.){{1,4}}{_COMMON_DOMAIN}
"""
_MAY_BE_EMAIL = "@", "at]", "at)", "at}", " dot ", "%40", "#"

_YEAR = r"(?:1\d|20)\d\d"
_DATE = (
    rf"(?:{_YEAR}(?:-[01]?\d-|/[01]?\d/|\.[01]?\d\.)[0-3]?\d"
    r"|[0-3]?\d(?:-[0-3]?\d-|/[0-3]?\d/|\.[0-3]?\d\.)(?:19|20)\d\d|[0-3]?\d/[0-3]?\d/\d\d)"
)
# Digits in groups: 4111 1111, +1 (415) 555-0123, 123-45-6789. Times and dates are matched first so
# that "2021-03-05 12:30" is not taken for one.
_NUMBER = rf"""(?x) (?=[\d+(]) (?<!\d) (?:
    \(? (?: {_DATE}(?:-{_DATE})? | [012]?\d:[0-5]\d(?::[0-5]\d)? | \d{{1,3}}(?:,\d{{3}}){{1,5}} )
    (?![-.,]?\d)
  | (?P<digits> \+?\(?\d++ (?:
        (?:\)[-. ]?|[-. ]?\(|\ -\ |--|[-./ _·•]) (?!\d\d?:\d\d|\d{{1,3}},\d{{3}}\b) \d++
    )*+ )
)"""
# Whatever sign divides a card's groups, unless they are a list of round numbers.
_CARD = (
    r"(?<!\d)(?=[3-6]|2[2-7])(?!(?:\d{3}0, ?){3})\d{4}(?P<gap>[^\w\n]{1,3})"
    r"(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}(?:(?P=gap)\d{3})?|\d{6}(?P=gap)\d{4,5})(?!\d)"
)
_CODES = (
    r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: [A-Z\d]{1,3}\b)?",  # an IBAN
    r"\b[A-Z]{2}(?: \d\d){3} [A-D]\b",  # a British national insurance number
    r"\b(?:1-)?8\d\d-(?:\d{3}-)?[A-Z]{4,9}\b",  # 1-800-FLOWERS
    r"(?<![*•Xx])[*•Xx]{4,}+[ -]?\d{4}\b",  # the end of a masked card
    r"(?i:\b[\da-f]{2}(?::[\da-f]{2}){5}\b)",  # a MAC address
    r"(?i:\b[\da-f]{4}(?=(?::\w{1,4}){0,6}::\w|(?::\w{1,4}){7})(?:::?[\da-f]{1,4}\b){2,7})",  # IPv6
)
_CODE = rf"(?a){'|'.join(_CODES)}"
_AMOUNT = r"[1-9]\d{0,8}(?:\.\d{1,4})?"
_ROUND = r"[1-9]\d{0,2}0{1,12}"
_DECIMAL = r"\d{1,9}\.\d\d?"
# Runs of seven digits or more that are plainly something else.
_ORDINARY_NUMBERS = (
    r"[1-9]\d{0,2}(?:(?:\.\d{3}){1,2}|(?:[. ]\d{3})*[. ]000)|[1-9]\d?(?: \d{3}){1,2}",  # 1.250.000
    rf"{_DECIMAL}(?:-{_DECIMAL})?|\d\d?\.\d+|\d{{3}}\.(?!\d{{7}}\Z)\d{{1,8}}",
    rf"(?!1[3-9]\d{{9}}\Z){_ROUND}(?:\D+{_ROUND})*",  # but not a Chinese mobile number
    rf"{_YEAR}(?:\D+{_YEAR})+",
    rf"(?:\d\d? )?{_YEAR}(?: \d{{1,3}}| \d\d? \d\d?)?",  # In 2019 100 men
    rf"(?:(?:{_YEAR}|\d\d?)[-/]\d\d?(?: |\Z))+",  # 6-4 6-3 7-5 6-2, 1914-18 1939-45
)
_CURRENCY_BEFORE = r"(?i)(?:[$£€¥₹₽]|\b(?:usd|eur|gbp|rmb|cny)|售价|价格|金额) ?\Z"
_UNIT = (
    r"(?i) ?(?:[$£€¥₹₽%元块万亿吨米人次名例份件余股]|[美欧日港]元|平方|公里|公斤|"
    r"(?:dollar|euro|pound|yen|yuan|usd|eur|gbp|rmb|people|km|mile|tonne|ton|byte)s?\b)"
)
# After these words, a number is someone's even if it looks like an amount: "call 800-2000".
_ANNOUNCES_NUMBER = (
    r"(?i)(?:\b(?:call|dial|ring|phone|telephone|tel|mobile|cell|fax|number|no|acct|code)"
    r"(?: (?:me|us|at|on|is|was)){0,2}|电话|手机|拨打|致电|[账帐卡]号|号码?)[是为]?[ .:#]{0,3}\Z"
)

_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_RARER_DIGIT_NAMES = "zero", *_DIGIT_NAMES[2:]
_DIGIT_NAME = f"(?:{'|'.join(_DIGIT_NAMES)}|oh|double|triple)"
_SPOKEN = rf"(?ai)\b{_DIGIT_NAME}(?:[ ,-]{{1,2}}{_DIGIT_NAME}\b){{{_LEAST_DIGITS - 1},}}"
_HAN_DIGIT = "[零〇幺一二三四五六七八九]"
_SPOKEN_CHINESE = f"{_HAN_DIGIT}(?:[ -]?{_HAN_DIGIT}){{{_LEAST_DIGITS - 1},}}"
_COUNTING = (
    " ".join(_DIGIT_NAMES),
    " ".join(_DIGIT_NAMES[::-1]),
    "零一二三四五六七八九八七六五四三二一零",
)

# What a key may hold: ASCII without spaces, brackets, quotes, commas and colons.
_UNBROKEN = r"[!\#-&*+\--9=@-Z^_a-z~]"
_PASSWORD = r"(?:\b(?:pass(?:word|code|phrase|wd|wort)|pwd|api[ _]?key)\b|密码|口令|[Пп]ароль)"
_CODE_NAME = (
    rf"(?:{_PASSWORD}|\b(?:pin (?:number|code)|(?-i:PIN)|cvv|cvc|otp"
    r"|(?:verification|security|access|sort|confirmation|login) code)\b|验证码|校验码)"
)
_LABEL = (
    r"(?:\b(?:card|account|acct|(?:tele)?phone|tel|mobile|fax|pin|ssn|login|username|passport"
    r"|(?:your|the|my) code(?= is)|ending (?:in|with))(?![a-z])"
    r"|卡号|[账帐][号户]|电话|手机号|尾号|身份证号?|微信号?|qq号?)"
)
_VALUE = rf"(?=[!-~]{{0,40}}\d)[a-z\d]{_UNBROKEN}{{2,}}+(?: \d{{2,}}+(?![:%]))*"
_SAID_OF_PASSWORDS = (
    r"\w+(?:ed|ing|ly|ble)|wrong|(?:in)?correct|(?:in)?valid|weak|strong|long|short|simple|easy"
    r"|secure|safe|secret|private|different|right|good|fine|okay|empty|blank|lost|stolen|gone"
    r"|reset|that|this|what|here|there|mine|yours|important|hard|case|still|just|also|very"
)
# After a label, even a short value is private. Each pattern has one group, which is the value.
_LABELLED = (
    rf"{_LABEL}(?: (?:number|no\.?|code)|号?码)?(?: is| was|'s|[是为])?[ :=#\"']{{0,3}}({_VALUE})",
    rf"{_CODE_NAME}[^\d.!?。\n]{{0,30}}?(?<![a-z])((?:\d ){{3,}}\d\b|{_VALUE})",
)
_LABELLED_WORD = (
    rf"(?:{_PASSWORD}|(?<![a-z])(?:token|secret|key)(?==)|_(?:token|secret|key))"
    rf"(?: ?[是为]? ?[:=] ?[\"']?|[是为]| is [\"']| is (?!(?:{_SAID_OF_PASSWORDS})\b)"
    rf"(?=[a-z]+(?:[.!,]|\Z| and )))({_UNBROKEN}{{4,}})"
)
_LABELLED_AFTER = rf"\b(\d{{4,6}}) is your (?:\w+ ){{0,2}}(?:code|{_CODE_NAME})"
_MAY_BE_PASSWORD = "pass", "pwd", "key", "token", "secret", "密码", "口令", "пароль"
_MAY_BE_LABEL = (
    *_MAY_BE_PASSWORD,
    *("card", "acc", "phone", "tel", "mobile", "fax", "pin", "ssn", "login", "username", "code"),
    *("ending", "cv", "otp", "qq", "码", "号", "户", "电话", "身份证", "微信"),
)

_LEAST_KEY, _LEAST_KEY_OF_LETTERS = 7, 20
_AS_X = bytes.maketrans(bytes(range(33, 127)), b"x" * 94)  # printable ASCII but the space
# What the keys of well-known services begin with.
_KEY_PREFIX = (
    r"(?<![A-Za-z0-9])(?:[sprw]k_(?:live|test)_|sk-(?!\w+-\w+-)|sk-(?:proj|ant)-|gh[pousr]_"
    r"|github_pat_|glpat-|hf_|xox[a-z]-|AKIA|AIza|eyJ)[\w-]{14}"
)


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
    # Each search is made only where a far cheaper test says that it may find something.
    lower = text.lower()
    holds = lower.__contains__
    if any(map(holds, _RARER_DIGIT_NAMES)):
        yield from _spoken(_SPOKEN, text)
    if any(map(holds, _MAY_BE_EMAIL)):
        yield from (match.span() for match in compiled(_EMAIL).finditer(text))
    if any(map(holds, _MAY_BE_PASSWORD)):
        yield from map(_group, compiled(f"(?ai){_LABELLED_WORD}").finditer(text))
    has_digit = compiled("[0-9]" if text.isascii() else r"\d").search(text)
    if has_digit:
        yield from _numbers(text, lower)
    least = _LEAST_KEY if has_digit else _LEAST_KEY_OF_LETTERS
    if b"x" * least in text.encode(errors="replace").translate(_AS_X):
        for match in compiled(f"(?<!{_UNBROKEN})({_UNBROKEN}{{{least},}}+)").finditer(text):
            if _is_key(match[0]):
                yield _group(match)


def _group(match: re.Match[str]) -> Span:
    """Return where the first group lies, without the stop that ends its sentence."""
    return match.start(1), match.start(1) + len(match[1].rstrip(".!"))


def _numbers(text: str, lower: str) -> Iterator[Span]:
    for pattern in _LABELLED if any(map(lower.__contains__, _MAY_BE_LABEL)) else ():
        found = compiled(f"(?ai){pattern}").finditer(text)
        yield from (_group(match) for match in found if not _is_ordinary(match))
    if " is your " in text:
        yield from map(_group, compiled(f"(?ai){_LABELLED_AFTER}").finditer(text))
    for pattern in _CODE, _CARD:
        yield from (match.span() for match in compiled(pattern).finditer(text))
    for match in compiled(_NUMBER).finditer(text):
        if match["digits"] and len(match[0]) >= _LEAST_DIGITS and _is_private_number(match):
            yield match.span()


def _spoken(pattern: str, text: str) -> Iterator[Span]:
    """Find digits that a transcript writes as words. Counting and years are no secret."""
    for match in compiled(pattern).finditer(text):
        digits = compiled(r"[a-z]+|[^ ,-]").findall(match[0].lower())
        said = (" " if match[0].isascii() else "").join(digits)
        is_years = compiled("(?:(?:一[八九]|二[零〇])..){2}").fullmatch(said)
        if len(set(digits)) > 1 and not is_years and not any(said in own for own in _COUNTING):
            yield match.span()


def _is_ordinary(labelled: re.Match[str]) -> bool:
    """Whether what follows a word such as "phone" is a count or a date: "phone 20th", 电话300次."""
    value, label = labelled[1].rstrip(".!"), labelled[0][: labelled.start(1) - labelled.start()]
    if len(value) < 3 or not any(map(str.isdigit, value)):
        return True
    is_direct = not compiled(r"(?i)(?<!ending) (?:in|since|of|for|than|least) \Z").search(label)
    names_code = "(?i)(?-i:PIN)|pin is|cv|otp|code|pass|пароль|login|name|number|ending|[码号]"
    is_code = is_direct and compiled(names_code).search(label)
    if not is_code and compiled(rf"{_YEAR}|\d{{3}}|[A-Za-z]+\d\d?").fullmatch(value):
        return True
    known = r"(?i)\d+(?:st|nd|rd|th|[ap]m|[gmt]b|mah|%|g?-[a-z-]+)|\d+\.\d\d?|11[029]|120|911"
    counts = compiled(f"{_UNIT}|[年月日个多位]").match(labelled.string, labelled.end())
    return bool(counts or compiled(known).fullmatch(value))


def _is_private_number(match: re.Match[str]) -> bool:
    number, text = match[0].lstrip("("), match.string
    groups = compiled(r"\d+").findall(number)
    if sum(map(len, groups)) < _LEAST_DIGITS:
        return False
    before = text[max(match.start() - 30, 0) : match.start()]
    if compiled(f"{_AMOUNT}(?:-{_AMOUNT})?").fullmatch(number) and (
        compiled(_CURRENCY_BEFORE).search(before) or compiled(_UNIT).match(text, match.end())
    ):
        return False
    if compiled(_ANNOUNCES_NUMBER).search(before):
        return compiled(f"{_ROUND}|{_DECIMAL}").fullmatch(number) is None or len(number) > 9
    steps = {int(b) - int(a) for a, b in pairwise(group[:9] for group in groups)}
    if len(groups) > 4 and len(steps) == 1 and 0 < abs(min(steps)) <= 10:
        return False  # Counting: 2 4 6 8 10 12.
    return compiled("|".join(_ORDINARY_NUMBERS)).fullmatch(number) is None


def _is_key(chunk: str) -> bool:
    """Whether letters and digits mix as in a password or a serial number, and not as in `mp3`."""
    if chunk.isalpha() and len(chunk) < _LEAST_KEY_OF_LETTERS:
        return False
    if compiled(_KEY_PREFIX).search(chunk):
        return True
    if any(map(_is_random, compiled("[A-Za-z0-9]{7,}").findall(chunk))):
        return True
    # Groups, as in a licence key or a UUID, and the slashes of base64.
    groups = compiled(r"\b[A-Z\d]{3,6}(?:-[A-Z\d]{3,6}){2,}\b").search(chunk)
    if groups and compiled(r"[A-Z]\d|\d[A-Z]|[A-Z]-\d{4}-[A-Z]").search(groups[0]):
        return True
    switches = len(compiled("(?=[a-zA-Z][0-9]|[0-9][a-zA-Z])").findall(chunk))
    if len(chunk) >= 16 and switches >= 5 and compiled("[A-Za-z0-9]{4}").search(chunk):
        return True
    if len(chunk) >= 40 and switches and compiled("[A-Za-z0-9/+=]+[.!]?").fullmatch(chunk):
        return compiled("[a-z][A-Z]{2}").search(chunk) is not None
    # A sign among the letters, as in P@ssw0rd.
    has_sign = compiled(r"[A-Za-z0-9][@$!#%^&*][A-Za-z0-9]").search(chunk)
    return bool(
        has_sign and compiled("[A-Za-z][0-9]+[A-Za-z]|[A-Za-z]{3}[@$!#][0-9]{3}").search(chunk)
    )


def _is_random(word: str) -> bool:
    """Whether a run of ASCII letters and digits is neither a word nor a short product name."""
    runs = len(compiled("[0-9]+|[A-Za-z]+").findall(word))
    if runs == 1:
        if len(word) < 24 or word.isdigit():
            return False
        switches = sum(a.islower() and b.isupper() for a, b in pairwise(word))
        is_hexadecimal = len(set(word)) > 3 and compiled("(?i)[a-f]+").fullmatch(word)
        is_camel_case = compiled("(?:[A-Z]?[a-z]{2,}+|[AI]s?)++").fullmatch(word)
        return bool(is_hexadecimal) or (switches >= len(word) / 6 and not is_camel_case)
    has_both_cases = not (word.islower() or word.isupper())
    if len(word) >= 16 or (runs >= 4 and (len(word) >= 8 or has_both_cases)):
        return True
    if compiled(r"(?i)\d+(?:x\d+)?[a-z]{0,5}").fullmatch(word):
        return False  # A size: 1920x1080, 10000mAh.
    within = r"|[a-z]{2}[0135][a-z]{2}|[a-z]{3}\d{3}[a-z]{3}" * (len(word) >= 8)  # Passw0rd
    mixed = rf"[A-Za-z]\d{{5}}|\d{{5}}[A-Za-z]+\d|[A-Za-z]{{5}}\d{{3}}{within}"
    return compiled(mixed).search(word) is not None
