"""The words of subtitles, Kaldi transcripts and chat exports, without times, ids and names."""

import html
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise

from .characters import compiled, has_han
from .wrapping import ends_sentence, join_lines

_CUE_TIME = r"(?:\d+:)?\d\d?:\d\d(?:[.,:]\d{1,3})?"
_CUE = rf"\s*{_CUE_TIME}(?:\s*-+>\s*|,(?=\d:)){_CUE_TIME}"  # SubRip and WebVTT, or SubViewer
_SUBSTATION_CUE = r"Dialogue:(?:[^,]*,){9}"
# Tags, overrides, and what is heard but not said: [music], (LAUGHS), ♪.
_UNSPOKEN = r"<(?!unk>)[^<>]*>|\{[^{}]*\}|\[[^\[\]]*\]|\([A-Z ]+\)|^[-– ]*[(（][^()（）]*[)）]|[♪♫]"
_SPEAKER = r"^(?:[-–—]+ ?|>> ?)?(?:[A-Z][A-Z\d.' ]{1,24}: )?"

_UTTERANCE_ID = (
    r"(?=\w[^\s%]*\s)(?=\S*\d)(?![\d.,:]{1,7}\s)(?!\d+(?:st|nd|rd|th)\b)[!-~]{3,}(?<![.,:;!?)\]])"
)
_NOISE = r"(?<!\S)(?:<(?!(?i:unk)>)[\w/-]+>|\[[\w-]+\]|!SIL)(?!\S)"

_DATE = (
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}年\d\d?月\d\d?日"
    r"|[A-Z][a-z]{2,8} \d\d?,? \d{4}|\d\d? [A-Z][a-z]{2,8},? \d{4})"
)
_TIME = (
    r"(?:[上下中]午|晚上|凌晨|早上)?\s?\d\d?[:.]\d\d(?:[:.]\d\d)?(?:[.,]\d+)?"
    r"(?:\s?[AaPp]\.?\s?[Mm]\b\.?)?(?:Z| UTC|\s?[+-]\d\d:?\d\d)?"
)
_MOMENT = (
    rf"(?:{_DATE}(?:,?\s*|T| at ){_TIME}|{_TIME},?\s+{_DATE}|{_DATE}(?<!日)|(?=\D*\d+:){_TIME})"
)
_BRACKETED = rf"[\[(]{_MOMENT}[\])]"
_STAMPED = rf"\s*(?:{_BRACKETED}|{_MOMENT}(?:[,;](?=\S)|(?=[\s|])|$))(?:\s*[-–|]\s)?\s*"
_NAME = (
    r"(?:<[^<>]{1,30}>|\[[^\[\]]{1,30}\]:?|\w{1,30}(?:[,;](?=[^\s\d])|>)"
    r"|[^\t:：,，。!?|]{1,40}(?:：|:(?!//)(?!\d\d)|\t|\|))\s*"
)
# Telegram, Discord and WeChat put the name first.
_NAME_FIRST = (
    r"[^\s:：.。]+(?: [^\s:：.。]+){0,2}?,?(?: [-—])? "
    rf"(?:{_BRACKETED}|{_DATE},? {_TIME})(?:\s*$|[:：]\s*)"
)
_NO_MESSAGE = (
    r"(?:<[^<>]*(?:omitted|attached|edited)[^<>]*>|\w+ omitted|\[\w{1,6}\]"
    r"|(?:This message was|You) deleted(?: this message)?\.?|Messages and calls are end-to-end.*)"
)


def is_subtitles(sample: Sequence[str]) -> bool:
    """`sample`, here and below, holds the first lines of a file that are not blank."""
    cues = sum(compiled(_CUE).match(line) is not None for line in sample)
    return sample[0].startswith(("WEBVTT", "[Script Info]")) or cues >= len(sample) / 6


def read_subtitles(lines: Iterable[str], sample: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield (spoken text, whether it ends a paragraph). A sentence may run on into the next cue."""
    # Automatic captions, which time each word, show every line again under the next.
    rolls = any(compiled(r"<\d\d:\d\d[:.]").search(line) for line in sample)
    is_punctuated = sum(map(ends_sentence, chain.from_iterable(_cues(sample)))) >= len(sample) / 20
    spoken: Iterable[tuple[str, bool, bool]] = (
        (text, opens_turn, number == 0)
        for cue in _cues(lines)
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
            if cue:  # No blank line came first, so its last line may be this cue's number.
                yield cue[:-1] if cue[-1].isdigit() else cue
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
    """Whether each line begins with an id of its own."""
    ids = [line.split(maxsplit=1)[0] for line in sample]
    # In a file that has Kaldi's name for it, an id needs no digit.
    pattern = rf"(?:{_UTTERANCE_ID}|\S+[-_]\S+|\d+) " if name == "text" else f"{_UTTERANCE_ID} "
    like_ids = [compiled(pattern).match(f"{first} ") is not None for first in ids]
    if not like_ids[0] or sample[0].count("\t") > 1:  # A table, with a header or more columns.
        return False
    followed = sum(len(line.split(maxsplit=1)) > 1 for line in sample)
    is_sure = len(ids) > 1 or name == "text" or sum(map(str.isdigit, ids[0])) >= 6
    is_regular = min(sum(like_ids), len(set(ids))) >= 0.9 * len(ids) and followed >= len(ids) / 2
    return is_sure and is_regular and all(map(str.isascii, ids))


def read_kaldi(lines: Iterable[str], *, verbatim: bool) -> Iterator[str]:
    for line in lines:
        text = "".join(line.split(maxsplit=1)[1:])
        yield text if verbatim else compiled(_NOISE).sub("", text)


def is_chat(sample: Sequence[str]) -> bool:
    """Whether many lines begin with a time. Names alone are no proof, as prose has colons too."""
    return max(_count(_STAMPED, sample), _count(_NAME_FIRST, sample)) >= max(2, len(sample) / 3)


def has_unmarked_names(sample: Sequence[str]) -> bool:
    """Whether the times are followed by what may be names, with nothing to show where those end."""
    rests = _after_stamps(sample)
    if not rests or _is_headed(sample) or _count(_NAME, rests) >= len(rests) / 2:
        return False
    firsts = {rest.partition(" ")[0] for rest in rests}
    return len(firsts) <= max(min(8, len(rests) / 3), len(rests) / 10) and all(
        " " in rest for rest in rests
    )


def read_chat(lines: Iterable[str], sample: Sequence[str]) -> Iterator[str]:
    """Yield each line of each message."""
    rests, is_headed = _after_stamps(sample), _is_headed(sample)
    name_first = _count(_NAME_FIRST, sample) > len(rests)
    is_stamped = name_first or len(rests) >= len(sample) / 3
    is_named = _count(_NAME, rests) >= len(rests) / 2
    for line in lines:
        text = line
        if name_first:
            text = compiled(f"^{_NAME_FIRST}").sub("", line)
        elif not is_stamped:
            text = compiled(f"^{_NAME}").sub("", line)
        elif stamp := compiled(_STAMPED).match(line):
            name = compiled(_NAME).match(line, stamp.end()) if is_named else stamp
            # A time with no name after it begins a notice, such as that someone has left.
            text = line[name.end() :] if name and not is_headed else ""
        if not compiled(_NO_MESSAGE).fullmatch(text.strip()):
            yield text.removesuffix("<This message was edited>")


def _after_stamps(sample: Sequence[str]) -> list[str]:
    return [line[found.end() :] for line in sample if (found := compiled(_STAMPED).match(line))]


def _is_headed(sample: Sequence[str]) -> bool:
    """Whether the time and the name have a line to themselves, above the message."""
    rests = _after_stamps(sample)
    is_short = all(len(rest.split()) <= 3 for rest in rests) and len(set(rests)) < len(rests)
    return is_short and len(rests) <= (len(sample) + 1) / 2


def _count(pattern: str, lines: Sequence[str]) -> int:
    return sum(compiled(pattern).match(line) is not None for line in lines)
