"""Telling the language of a corpus, which decides its tokens and how its numbers are spelled."""

from collections import Counter
from collections.abc import Iterable

from .characters import HAN, compiled

UNDETERMINED = "und"
SPELLED = ("en", "zh")  # The languages whose numbers we can spell.
# Written without spaces between words. So is Chinese, but there each character makes a good token.
UNSPACED = ("ja", "th", "lo", "km", "my", "bo")
NAMES = {
    **{"en": "English", "zh": "Chinese", "ja": "Japanese", "ko": "Korean", "th": "Thai"},
    **{"lo": "Lao", "km": "Khmer", "my": "Burmese", "bo": "Tibetan", "de": "German"},
    **{"fr": "French", "es": "Spanish", "it": "Italian", "pt": "Portuguese", "nl": "Dutch"},
    **{"ru": "Russian", UNDETERMINED: "not recognised"},
}

_SCRIPTS = {
    **{"zh": HAN, "ja": "\u3041-\u30fa", "ko": "가-힣", "th": "\u0e01-\u0e5b"},
    **{"lo": "\u0e81-\u0edf", "km": "\u1780-\u17f9", "my": "\u1000-\u109f", "bo": "\u0f00-\u0fda"},
}
# Common words that are rare in the neighbouring languages, so not "in", "was", "a" or "to".
_WORDS = {
    "en": "the and you that it with for this have are not but what they from she his your be were "
    "would there can how please about our will been has of at when where who which said just "
    "like get turn call play yes thanks hello their these those then than some more "
    "could should does did going want need know think make take give tell show open send new "
    "good next last first today tomorrow time day week year people number dollars percent "
    "paid pay buy bought cost costs price went came why up off out into after before "
    "mr mrs two three one weather light lights song music remind",
    "de": "der die das und ist nicht ich ein eine zu mit auf für von sich den dem wir sie auch",
    "fr": "le les et est une des pas je vous dans pour qui du au ce il elle nous sur avec",
    "es": "el los las y es una por con para del está pero muy qué yo su lo",
    "it": "il di che è non per sono della gli ho ma anche questo più nel",
    "pt": "não uma com os em é você ao mais muito são eu foi isso",
    "nl": "het een van ik niet dat zijn op voor met maar ook hij wij naar dit veel",
    "ru": "и что это он как она они был его но мы вы только очень с",
    # Danish and Norwegian share "at", "for" and "have" with English.
    UNDETERMINED: "og och er är på til till af av ikke inte jeg jag det att har som den",
}
_LEAST_SHARE = 0.06  # About a quarter of the words of English text are in its list.
_FEW_WORDS = 30


def detect_language(samples: Iterable[tuple[str, float]]) -> str:
    """Return the ISO 639 code of texts that each come with a weight, or UNDETERMINED."""
    scripts, words = Counter[str](), Counter[str]()
    any_script = "".join(_SCRIPTS.values())
    for text, weight in samples:
        for code, letters in _SCRIPTS.items() if not text.isascii() else ():
            scripts[code] += round(weight * sum(map(len, compiled(f"[{letters}]+").findall(text))))
        found = Counter(compiled(rf"[^\W\d_{any_script}]+").findall(text.lower()))
        words.update({word: round(weight * count) for word, count in found.items()})
    if scripts["ja"] > scripts["zh"] / 5:
        scripts["ja"] += scripts.pop("zh", 0)
    if scripts.total() and scripts.total() >= words.total():
        return scripts.most_common(1)[0][0]
    hits = {code: sum(words[word] for word in own.split()) for code, own in _WORDS.items()}
    best = max(hits, key=hits.__getitem__)
    if hits[best] >= _LEAST_SHARE * words.total():
        return best
    is_too_little = words.total() < _FEW_WORDS and "".join(words).isascii()
    return "en" if is_too_little else UNDETERMINED
