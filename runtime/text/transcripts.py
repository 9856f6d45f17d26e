"""The words of subtitles, Kaldi transcripts and chat exports, without times, ids and names."""

import html
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise

from .characters import compiled, has_han
from .wrapping import ends_sentence, join_lines

_CUE_TIME = r"(?:\d+:)?\d\d?:\d\d(?:[.,:]\d{1,3})?"
_CUE = rf"\s*{_CUE_TIME}(?:\s*[-–—]+>\s*|,(?=\d:)){_CUE_TIME}"  # SubRip and WebVTT, or SubViewer
_SUBSTATION_CUE = r"Dialogue:(?:[^,]*,){9}"
# Tags, overrides, and what is heard but not said: [music], (LAUGHS), ♪.
_UNSPOKEN = (
    r"<(?!unk>)[\w/][^<>]*>|\{[^{}]*\}|\[[^\[\]]*\]|\([A-Z ]+\)|^[-– ]*[(（][^()（）]*[)）]|[♪♫]"
)
_SPEAKER = r"^(?:[-–—]+ ?|>> ?)?(?:[A-Z][A-Z\d.' ]{1,24}: )?"
_ATTENDEE = r"^[^:：.,，。!?]{1,40}(?:: |：)"  # A meeting's captions name the speaker of every cue.

# It has a digit or an underscore, and is no plain number, date or amount such as 1990s or 3-year.
_UTTERANCE_ID = (
    r"(?=\S*[\d_])(?!(?:[1-9][\d.:]{0,6}|\d+[a-z-]+|\d\d?[-/]\d\d?)\Z)(?a:\w[\w./:+@#=-]+\w):?"
)
_TRAILING_ID = r" \((?=\S*[\d_])(?!\d+\))[\w.-]{3,}\)\s*$"  # as in NIST's .trn files
_NOISE = r"(?<!\S)(?:<(?!(?i:unk)>)[\w/-]+>|\[[\w-]+\]|!SIL)(?!\S)"

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}|\(?(?:星期|周)[一二三四五六日天]\)?)"
_DATE = (
    r"(?:\d{1,4}(?:[-/.]\d\d?[-/.]|\. \d\d?\. )\d{1,4}(?:\.(?= ))?|(?:\d{4}年)?\d\d?月\d\d?日"
    rf"|(?:{_MONTH} {_DAY}|{_DAY}\.?[ -]{_MONTH})(?:,? \d{{4}}|-\d{{2,4}})?)"
)
# These are dates only beside a time.
_SHORT_DATE = rf"(?:\d\d?[-/]\d\d?|20\d{{6}}|Today|Yesterday|[今昨]天|{_WEEKDAY})"
_TIME = (
    r"(?:(?:[上下中]午|晚上|凌晨|早上|午[前後]|오[전후])\s?)?"
    r"\d\d?[:：.]\d\d(?:[:：.]\d\d)?(?:[.,]\d+)?"
    r"(?:\s?[AaPp]\.?\s?[Mm]\b\.?)?(?:Z| UTC|\s?[+-]\d\d:?\d\d)?"
)
_FULL_DATE = rf"(?:{_WEEKDAY},? )?{_DATE}(?: ?{_WEEKDAY})?"
_CLOCK = rf"(?=\D{{0,4}}\d+[:：]){_TIME}"  # 9.30 alone is more likely a number.
_MOMENT = (
    rf"(?:(?:{_FULL_DATE}|{_SHORT_DATE}(?=[ ,]))(?:,?\s{{0,3}}|T| at ){_TIME}"
    rf"|{_TIME},?\s+{_FULL_DATE}|{_FULL_DATE}|{_CLOCK}(?: --> {_TIME})?|1\d{{9}}(?:\.\d+)?)"
)
_BRACKETED = rf"[\[(<【（]{_MOMENT}[\])>】）]"
_STAMPED = rf"\s*+(?:{_BRACKETED}:?|{_MOMENT}(?:[,;]|:(?= )|(?=[\s|])|$))(?:\s*[-–|]\s)?\s*"
_NAME = (
    r"(?:<[^<>]{1,30}>|\[[^\[\]]{1,30}\]:?|\w{1,30}(?:[,;](?=[^\s\d])|>)"
    r"|[^\t:：,，。!?|]{1,40}(?:：|:(?!//)(?!\d\d)|\t|\|))\s*"
)
# Telegram, Discord, Slack and WeChat put the name first.
_NAME_FIRST = (
    r"([^\s:：.。]{1,30}?(?: (?![a-z]+ \d)[^\s:：.。]{1,30}){0,2}?),?(?: [-—])?"
    rf"(?: ?{_BRACKETED}| {{1,3}}(?=[^:：]{{1,40}}[:：]\d\d){_MOMENT})"
    r"(?:\s*$|[:：](?!\d\d\b)\s*|(?<=\])\s+)"
)
_NO_MESSAGE = (
    r"(?:<[^<>]*(?:omitted|attached|edited)[^<>]*>|\w+ omitted|\[\w{1,6}\]"
    r"|(?:This message was|You) deleted(?: this message)?\.?|Messages and calls are end-to-end.*)"
)


def is_subtitles(sample: Sequence[str]) -> bool:
    """`sample`, here and below, holds the first lines of a file that are not blank."""
    is_declared = sample[0].startswith(("WEBVTT", "[Script Info]"))
    return is_declared or _count(_CUE, sample) >= len(sample) / 6


def has_cues(sample: Sequence[str]) -> bool:
    return is_subtitles(sample) or _count(f"{_CUE}|{_SUBSTATION_CUE}", sample) > 0


def read_subtitles(lines: Iterable[str], sample: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield (spoken text, whether it ends a paragraph). A sentence may run on into the next cue."""
    # Automatic captions, which time each word, show every line again under the next.
    rolls = any(compiled(r"<\d\d:\d\d[:.]").search(line) for line in sample)
    is_punctuated = sum(map(ends_sentence, chain.from_iterable(_cues(sample)))) >= len(sample) / 20
    firsts, cues = [cue[0] for cue in _cues(sample)], _cues(lines)
    if _count(_ATTENDEE, firsts) >= max(2, 0.8 * len(firsts)):
        cues = ([compiled(_ATTENDEE).sub("", cue[0]), *cue[1:]] for cue in cues)
    spoken: Iterable[tuple[str, bool, bool]] = (
        (text, opens_turn, number == 0)
        for cue in cues
        for number, (text, opens_turn) in enumerate(filter(lambda said: said[0], map(_said, cue)))
    )
    if rolls:
        spoken = (next(same) for _, same in groupby(spoken, lambda line: line[0]))
    for (text, _, _), (following, opens_turn, opens_cue) in pairwise(
        chain(spoken, [("", True, True)])
    ):
        runs_on = is_punctuated and following[:1].islower() and not ends_sentence(text)
        is_translation = has_han(text) != has_han(following)
        if opens_turn or is_translation or (opens_cue and not runs_on):
            yield text, True
        else:
            yield join_lines([text, following]).removesuffix(following), False


def _cues(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield the lines of each cue. Notes, styles and the cues' own names lie outside them."""
    cue: list[str] | None = None
    for line in lines:
        if found := compiled(_SUBSTATION_CUE).match(line):
            yield compiled(r"\\[Nn]").split(line[found.end() :].replace("\\h", " "))
        elif compiled(_CUE).match(line):
            # If no blank line came first, the last line may be this cue's number.
            if cue and (said := cue[:-1] if cue[-1].isdigit() else cue):
                yield said
            cue = []
        elif cue is not None and line.strip():
            cue.append(line.strip())
        if cue and (not line.strip() or len(cue) > 1000):
            yield cue
            cue = [] if line.strip() else None
    if cue:
        yield cue


def _said(line: str) -> tuple[str, bool]:
    """Return the words of a cue's line, and whether a new speaker says them."""
    text = html.unescape(compiled(_UNSPOKEN).sub("", line)).strip()
    words = compiled(_SPEAKER).sub("", text).strip()
    return words, words != text or line.startswith("<v")


def is_kaldi(sample: Sequence[str], name: str) -> bool:
    """Whether each line begins, or ends, with an id of its own."""
    if _has_trailing_ids(sample):
        return True
    ids = [line.split(maxsplit=1)[0] for line in sample]
    # In a file that has Kaldi's name for it, less will do for an id.
    pattern = rf"{_UTTERANCE_ID}|\S+-\S+|\d+" if name == "text" else _UTTERANCE_ID
    like_ids = [compiled(pattern).fullmatch(first) is not None for first in ids]
    if not like_ids[0] or sample[0].count("\t") > 1:  # A table, with a header or more columns.
        return False
    followed = sum(len(line.split(maxsplit=1)) > 1 for line in sample)
    # A few lines may begin with "MP3" and "PS5" by chance.
    is_sure = len(ids) > 4 or name == "text" or compiled(r"(?:\D*\d){4}|\S*_|utt").match(ids[0])
    is_regular = min(sum(like_ids), len(set(ids))) >= 0.9 * len(ids) and followed >= len(ids) / 2
    return bool(is_sure) and is_regular and not (len(ids) == 1 and ids[0].isdigit())


def _has_trailing_ids(sample: Sequence[str]) -> bool:
    found = {match[0] for line in sample if (match := compiled(_TRAILING_ID).search(line))}
    return len(found) >= max(2, 0.9 * len(sample))


def read_kaldi(lines: Iterable[str], sample: Sequence[str], *, verbatim: bool) -> Iterator[str]:
    trails = _has_trailing_ids(sample)
    for line in lines:
        text = (
            compiled(_TRAILING_ID).sub("", line) if trails else "".join(line.split(maxsplit=1)[1:])
        )
        yield text if verbatim else compiled(_NOISE).sub("", text)


class Chat:
    """Where a chat export has its times and names, judged from its first lines."""

    def __init__(self, sample: Sequence[str]) -> None:
        stamps = [compiled(_STAMPED).match(line) for line in sample]
        self._rests = rests = [found.string[found.end() :] for found in stamps if found]
        leading = [found[1] for line in sample if (found := compiled(_NAME_FIRST).match(line))]
        self._name_first = len(leading) > len(rests)
        # The time and the name have a line to themselves, above the message.
        self._is_headed = (
            len(rests) <= (len(sample) + 1) / 2
            and all(len(rest.split()) <= 3 for rest in rests)
            and _recur(rests)
        )
        names = [found[0] for rest in rests if (found := compiled(_NAME).match(rest))]
        self._is_named = len(names) >= len(rests) / 2 and (len(rests) < 6 or _recur(names))
        # Or the time has a line to itself, and the name has the line before it or after it.
        bare = [number for number, found in enumerate(stamps) if found and found[0] == found.string]
        self._name_offset = next(
            (
                offset
                for offset in (1, -1)
                if 1 < len(bare) <= len(sample) / 3
                and _are_names([sample[(number + offset) % len(sample)] for number in bare])
            ),
            0,
        )

        count = max(len(rests), len(leading))
        has_names = _recur(leading) if self._name_first else self._is_named or self._is_headed
        # Messages may run over many lines. With no names, a time may only begin a sentence.
        is_long_winded = not self._name_first and len(names) >= max(5, len(sample) / 15)
        share = (0 if is_long_winded else 1 / 3) if has_names or self._name_offset else 0.8
        self.is_timed = count >= max(2, share * len(sample) - 1)
        self._has_times = self.is_timed or count >= len(sample) / 3

    @property
    def has_unmarked_names(self) -> bool:
        """Whether what may be names follow the times, with nothing to show where those end."""
        rests = self._rests
        if self._name_first or self._is_headed or self._is_named:
            return False
        firsts = {rest.partition(" ")[0] for rest in rests}
        are_few = len(firsts) <= max(min(8, len(rests) / 3), len(rests) / 10)
        return are_few and all(" " in rest for rest in rests)

    def read(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield each line of each message."""
        if self._name_offset:
            lines = self._without_name_lines(filter(str.strip, lines))
        for text in map(self._message, lines):
            if not compiled(_NO_MESSAGE).fullmatch(text.strip()):
                yield text.removesuffix("<This message was edited>")

    def _message(self, line: str) -> str:
        if not self._has_times:
            return compiled(f"^{_NAME}").sub("", line)
        if self._name_first:
            return compiled(f"^{_NAME_FIRST}").sub("", line)
        if not (stamp := compiled(_STAMPED).match(line)):
            return line
        if self._is_headed:
            return line if len(line[stamp.end() :].split()) > 4 else ""
        name = compiled(_NAME).match(line, stamp.end()) if self._is_named else stamp
        # A time with no name after it begins a notice, such as that someone has left.
        return line[name.end() :] if name else ""

    def _without_name_lines(self, lines: Iterable[str]) -> Iterator[str]:
        for before, after in pairwise(chain([""], lines, [""])):
            line, neighbour = (after, before) if self._name_offset > 0 else (before, after)
            if not compiled(_STAMPED).fullmatch(neighbour):
                yield line


def _recur(names: Sequence[str]) -> bool:
    return len(set(names)) <= 0.8 * len(names)


def _are_names(lines: Sequence[str]) -> bool:
    is_short = all(len(line) <= 40 and len(line.split()) <= 4 for line in lines)
    return is_short and len(set(lines)) <= len(lines) / 2


def _count(pattern: str, lines: Sequence[str]) -> int:
    return sum(compiled(pattern).match(line) is not None for line in lines)
