"""A corpus as clean sentences. Only `prepare`, `train`, `adapt` and `eval` read text this way."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from ..files.lines import SAVE_AS_UTF8, read_lines
from ..vocabulary.ids import UNKNOWN_TOKEN
from .characters import compiled, drop_control, is_wide
from .documents import Document, count_characters
from .private import hide_private
from .settings import ReadingSettings, TextSettings
from .sources import find_sources, is_prepared
from .tokenizer import Tokenizer

Note = Callable[[str], None]

# Printable ASCII only, as Chinese follows a link with no space. Final punctuation is the prose's.
_LINK = r"(?i)(?:(?:https?|ftp)://|(?<![a-z0-9])www\.)[!#-;=?-~]*[a-z0-9/=#_&%~+-]"
# Not \p{Emoji}, which matches digits. The signs ©, ® and ™ are emoji only with U+FE0F.
_EMOJI = (
    r"(?V1)(?:[0-9#*]\ufe0f?\u20e3|[©®™]\ufe0f"
    r"|[[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]--[©®™]]"
    r"[\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*)+"
)
_MAY_BE_EMOJI = "[\u203c-\u2bff\u3030\u303d\u3297\u3299\ufe0f\U0001f000-\U0001ffff]"

_OWN_RULES = "de", "fr", "es", "it", "pt", "nl", "ru"  # for abbreviations, such as "z.B."
_ITEM_NUMBER = r"\s*\d{1,3}[.．]\s*"
_CLAUSE_END = (
    r"(?<=[，；：。！？])(?![”’」』）])(?!(?<=\d：)\d|(?<=\d，)\d{3}(?!\d))"
    r"|(?<=[,;:])(?![0-9\"”’'])"
)
# The splitter keeps what is in quotes or brackets whole, so it must not see the signs that only
# look like those: 5", '80s, :), a < b and <!--. It is shown characters for private use instead.
_DISGUISES = {sign: chr(0x10FFF0 + number) for number, sign in enumerate("\"'‘()<!")}
_ELISION = r"(?<!\w)['‘](?=\d\d(?:s|\b)|(?i:tis|twas|em|til|cause|bout|n)\b)"
_FALSE_PAIR = rf'"|<(?!unk>)|(?<=<)!|(?<![^\s.!?])[:;]-?[()](?!\w)|{_ELISION}'
_ABBREVIATED = (
    r"(?i)\b(?:et|et\.? al|dept|eqs?|refs?|figs?|secs?|tab|approx|ca|cf|vol|pp|ch)\."
    r"\s*(?:\[[^][]*\]\s*)*\Z"
)
_SPEECH_VERBS = (
    "sa(?:id|ys)|(?:ask|shout|yell|scream|whisper|exclaim|answer|call|demand|add|mutter|murmur|gasp"
    "|roar|bark|hiss|shriek|groan|sigh|laugh|repeat|wonder|insist|order|command|warn|plead|protest"
    "|interrupt|respond|retort|suggest|bellow|growl|stammer|sob|snap|beg|greet|remark|explain"
    "|moan|wail|howl|screech|squeal|snarl|snort|scoff|grunt|pant|holler|cheer|echo|prompt|offer"
    "|blurt|splutter|complain|scold|object|persist|question)(?:[bgp]?ed|s)"
    "|(?:cr|repl|quer)ie[ds]|thought|told|began|swore|sang|wrote|wanted to know|went on|put in"
    "|(?:[ei]nquir|urg|continu|declar|observ|announc|agre|teas|jok|grumbl|mumbl|whin|mus|breath"
    "|chuckl|giggl|implor|ventur|challeng|rag|fum|chim)e[ds]"
)
# Who said the quotation before it: Mary shouted, 他问. Not one that brings in the next quotation.
_ATTRIBUTION = (
    r"(?:(?:The|His|Her|My|Our|Their|An?)(?: [a-z]+){1,2} |(?:[A-ZÀ-Þ][\w.'’-]* ){1,3})"
    rf"(?:[a-z]+ly |almost |then |had )?(?:{_SPEECH_VERBS})\b(?![,:] ?[\"“])|[—–] [^\W\dA-ZА-Я]"
)
_CHINESE_ATTRIBUTION = (
    r"[^，。！？：“”「」]{1,14}?(?:[说說问問道喊叫答嚷吼骂罵想]|嘀咕|感叹|解释|表示)[着著道]?"
    r"(?:(?<!想)了?起[来來]|了?一[声聲句]|(?<=[问問])[^，。！？：“「]{1,4}|[他她我])?"
    r"(?:。|，(?![“「])|\s*\Z)|と|って"
)


def read_corpus(
    paths: Sequence[Path],
    tokenizer: Tokenizer,
    reading: ReadingSettings,
    note: Note = lambda message: None,
) -> Iterator[tuple[str, list[str]]]:
    """Yield each sentence that `train` would learn from these files or folders, and its tokens."""
    for path in find_sources(paths, reading, note)["train"]:
        split = tokenizer.split_prepared if is_prepared(path) else tokenizer.tokenize
        for sentence in read_sentences(path, reading, tokenizer.settings, note):
            if tokens := split(sentence):
                yield sentence, tokens


def read_sentences(
    path: Path, reading: ReadingSettings, text: TextSettings, note: Note = lambda message: None
) -> Iterator[str]:
    """Yield the file's sentences, or the lines or utterances that `reading.unit` asks for."""
    if is_prepared(path):
        yield from filter(None, map(str.strip, read_lines(path, advice=SAVE_AS_UTF8)))
        return
    document, cleaner = Document(path, reading, verbatim=text.pretokenized), Cleaner(reading, text)
    for paragraph in document:
        yield from cleaner.sentences(paragraph)
    note(str(document.report(cleaner.kept)))


class Cleaner:
    """Cleans paragraphs and splits them, counting the characters kept and the private stretches."""

    def __init__(self, reading: ReadingSettings, text: TextSettings) -> None:
        self._reading, self._text = reading, text
        self._drops_private = reading.drops_private(text)
        self.kept = self.private = 0

    def sentences(self, paragraph: str) -> list[str]:
        """Return the paragraph's sentences, none of them blank."""
        text, unit = self.clean(paragraph), self._reading.unit
        sentences = [text]
        if unit != "line" and not self._text.pretokenized:
            sentences = _segment(text, self._text.language)
            if unit == "utterance":
                sentences = [part for sentence in sentences for part in _utterances(sentence)]
        return list(filter(None, map(str.strip, sentences)))

    def clean(self, paragraph: str) -> str:
        """Remove what the settings say to drop."""
        text, count = paragraph if self._text.pretokenized else self._tidy(paragraph), 0
        if self._drops_private:
            text, count = hide_private(text)
        self.private += count
        self.kept += count_characters(text) - count * len(UNKNOWN_TOKEN)
        return text

    def _tidy(self, text: str) -> str:
        reading = self._reading
        if self._text.control_characters == "drop":
            text = drop_control(text)
        if reading.links == "drop" and ("://" in text or "www." in text or "WWW." in text):
            text = compiled(_LINK).sub(" ", text)
        if reading.emoji == "drop" and not text.isascii() and compiled(_MAY_BE_EMOJI).search(text):
            text = _emoji_remover()(text)
        return text if text.isprintable() and "  " not in text else " ".join(text.split())


@cache
def _emoji_remover() -> Callable[[str], str]:
    import regex

    return partial(regex.compile(_EMOJI).sub, " ")


def _utterances(sentence: str) -> list[str]:
    """Break at about half of the commas, as a speaker pauses at some and runs on at others."""
    if sentence.isascii() and not any(map(sentence.__contains__, ",;:")):
        return [sentence]
    utterances = [""]
    for clause in compiled(_CLAUSE_END).split(sentence):
        utterances[-1] += clause
        if zlib.crc32(clause.strip().encode(errors="replace")) % 2:
            utterances.append("")
    return utterances


def _segment(text: str, language: str) -> list[str]:
    if text.isascii() and not any(map(text[:-1].__contains__, ".!?")):
        return [text]
    from sentencex import segment

    disguised = _disguise(text)
    sentences: list[str] = []
    # The English rules know Chinese stops and quotes, while the Chinese ones split "Mr."
    for part in segment(language if language in _OWN_RULES else "en", disguised):
        for sign, disguise in _DISGUISES.items() if disguised != text else ():
            part = part.replace(disguise, sign)
        if sentences and _runs_on(sentences[-1][-80:], part.lstrip()):
            sentences[-1] += part
        else:
            sentences.append(part)
    return sentences


def _disguise(text: str) -> str:
    if not compiled(r"""[\d¼-¾] ?"|<|[:;]-?[()]|(?<!\w)['‘]""").search(text):
        return text
    is_quoting = False

    def disguise(match: re.Match[str]) -> str:
        nonlocal is_quoting
        around = text[max(match.start() - 2, 0) : match.end() + 1]
        if match[0] == '"' and (is_quoting or not compiled(r'[\d¼-¾](?:"| " )').search(around)):
            is_quoting = not is_quoting
            return match[0]
        return match[0][:-1] + _DISGUISES[match[0][-1]]

    return compiled(_FALSE_PAIR).sub(disguise, text)


def _runs_on(last: str, following: str) -> bool:
    """Whether the splitter cut within a sentence, between `last` and `following`."""
    end = last.rstrip()
    if end.endswith("》"):  # A title may end in a question mark.
        return bool(following) and is_wide(following[0])
    if end.endswith(tuple("\"”'’」』»")):
        if following and not is_wide(following[0]):
            is_cry = end[-2:-1] in ("!", "?")
            return is_cry and compiled(_ATTRIBUTION).match(following) is not None
        is_introduced = compiled("[:：][“「]").search(end)
        return not is_introduced and compiled(_CHINESE_ATTRIBUTION).match(following) is not None
    if last.endswith("．") and last[-2:-1].isdigit() and following[:1].isdigit():
        return True
    if compiled(_ITEM_NUMBER).fullmatch(last):
        return True
    return not following[:1].isupper() and compiled(_ABBREVIATED).search(last) is not None
