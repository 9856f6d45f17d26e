"""The prose of HTML pages and of Markdown, and removing stray HTML from plain text."""

import html
import re
from collections import deque
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from itertools import chain, islice
from typing import TYPE_CHECKING

from ..chunks import chunks
from ..errors import InputError
from ..files.lines import LONGEST_LINE
from .characters import HAN, compiled
from .wrapping import ends_sentence, join_lines, stand_alone

if TYPE_CHECKING:
    from markdown_it.token import Token

_BLOCKS = (
    "article|aside|blockquote|body|br|caption|center|dd|div|dl|dt|figcaption|figure|footer|form"
    "|h[1-6]|head|header|hr|html|li|main|nav|ol|option|p|pre|section|table|tbody|td|tfoot|th"
    "|thead|title|tr|ul"
)
# Not `s`: in a corpus that is the start of a sentence, and stays as plain text.
_INLINE = (
    "a|abbr|b|big|button|cite|code|del|em|font|i|img|input|ins|kbd|label|link|mark|meta|noscript"
    "|q|samp|select|small|span|strike|strong|sub|sup|time|tt|u|var|wbr"
)
_VALUE = r"""\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'<>]+)"""
# At least one attribute must have a value, or `a<b then c>d` would be a tag.
_ATTRIBUTES = rf"(?:\s+[\w:-]++(?!\s*=))*+\s+[\w:-]++{_VALUE}(?:\s+[\w:-]++(?:{_VALUE})?)*+"
_END = rf"(?:{_ATTRIBUTES})?\s*/?>"
_HIDDEN = re.compile(rf"(?i)<!--|<(script|style){_END}")
_BLOCK = re.compile(rf"(?i)</?(?:{_BLOCKS}){_END}")
_TAG = re.compile(
    rf"(?i)</?(?:{_INLINE}){_END}|<[a-z][\w:-]*{_ATTRIBUTES}\s*/?>|</(?!s>|unk>|pad>)[a-z][\w:-]*>"
    r"|<!doctype[^<>]*>|<\?xml[^<>]*>"
)
_UNFINISHED = re.compile(rf"""(?i)<(?:{_BLOCKS}|{_INLINE}|script)(?:\s+[\w:-]+=["'][^<>]*)?\Z""")
_ENTITY = re.compile(r"&(?:\w{2,31}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});")
_LONGEST_TAG = 4_000
_LONGEST_HIDDEN = 50_000
_PROSE = rf"(?:\b[^\W\d_]++,? ){{6}}|[^\W\d_]{{2}}[.!?](?:\s+[^\W\d_]|\s*\Z)|[{HAN}]{{8}}|[。！？]"
_UNSEEN_ELEMENTS = ("script", "style", "template", "svg", "noscript", "rt")
_FENCE = re.compile(r" {0,3}(```|~~~)")
_TASK_OR_FOOTNOTE = r"\A\[[ xX]\] |\[\^\w+\]:?"
_MARKDOWN_AT_ONCE = 1 << 16  # characters


class _Page(HTMLParser):
    """Collects (text, whether it ends its paragraph)."""

    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[tuple[str, bool]] = []
        self._unseen: str | None = None

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._unseen = self._unseen or (tag if tag in _UNSEEN_ELEMENTS else None)
        self._divide(tag)

    def handle_endtag(self, tag: str) -> None:
        if self._unseen == tag or (self._unseen == "rt" and tag == "ruby"):
            self._unseen = None
        self._divide(tag)

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.fragments.append((data, False))

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """Skip `<![...>` as a browser does. Older Pythons raise on the kinds that they lack."""
        return self.parse_bogus_comment(i)

    def _divide(self, tag: str) -> None:
        if compiled(_BLOCKS).fullmatch(tag):
            self.fragments.append(("", True))


def read_html(fragments: Iterable[tuple[str, bool]], name: str) -> Iterator[tuple[str, bool]]:
    """Yield (what a browser shows, whether that ends a block such as a paragraph)."""
    page = _Page()
    for texts in chunks((text + "\n" * ended for text, ended in fragments), len, 1 << 20):
        page.feed("".join(texts))
        if len(page.rawdata) > LONGEST_LINE:
            raise InputError(f"{name}, line {page.getpos()[0]}, opens a tag that never closes.")
        yield from page.fragments
        page.fragments.clear()
    # What follows a tag that never closes. `close` would drop it, or take quadratic time over it.
    if not (page.cdata_elem and _is_code(page.rawdata, is_comment=False)):
        first, *others = [*strip_html(page.rawdata.split("\n"))] or [""]
        yield first, False
        for line in others:
            yield "\n" + line, not line


def read_markdown(lines: Iterable[str], *, joins: bool) -> Iterator[str]:
    """Yield each paragraph, heading, item and cell, without code blocks, images and markup."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt().enable(["table", "strikethrough"])
    for source in _markdown_parts(_without_front_matter(iter(lines))):
        for block in parser.parse(source):
            if block.type == "html_block":
                yield from strip_html(block.content.splitlines())
            elif _is_prose_set_as_code(block):
                yield from block.content.splitlines()
            if block.type != "inline":
                continue
            pieces = []
            for token in block.children or ():
                if token.type in ("text", "code_inline") or token.content == "<unk>":
                    pieces.append(token.content)
                elif token.type.endswith("break") or token.content.startswith("<br"):
                    pieces.append("\n")
            text = compiled(_TASK_OR_FOOTNOTE).sub("", "".join(pieces))
            if own := list(filter(None, map(str.strip, text.split("\n")))):
                is_prose = joins and (ends_sentence(own[-1]) or own[-1].endswith((":", "：")))
                yield from [join_lines(own)] if is_prose and not stand_alone(own) else own


def _is_prose_set_as_code(block: "Token") -> bool:
    """Writers indent their paragraphs, and forget to close a fence."""
    first, last = block.map or (0, 0)
    lines = block.content.splitlines()
    if block.type != "code_block" and not (block.type == "fence" and last - first < len(lines) + 2):
        return False
    wordy = rf"(?:\b[^\W\d_]++,? ){{4}}|[{HAN}]{{5}}"
    prose = sum(
        bool(compiled(wordy).search(line) and not compiled(r"[{}=#_]|//|\w\(|--").search(line))
        for line in lines
    )
    return prose >= sum(bool(line.strip()) for line in lines) / 2


def _without_front_matter(lines: Iterator[str]) -> Iterator[str]:
    start = list(islice(lines, 100))
    if start[:1] == ["---"] and "---" in start[1:] and compiled(r"[\w-]+:").match(start[1]):
        del start[: start.index("---", 1) + 1]
    return chain(start, lines)


def _markdown_parts(lines: Iterable[str]) -> Iterator[str]:
    """Cut a long file, where it can be, before a block that is neither indented nor fenced."""
    held: list[str] = []
    size, fence = 0, None
    for line in lines:
        is_break = not fence and line[:1].strip() and not (held and held[-1].strip())
        if size >= (_MARKDOWN_AT_ONCE if is_break else 16 * _MARKDOWN_AT_ONCE):
            yield "\n".join(held)
            held, size = [], 0
        if found := _FENCE.match(line):
            fence = None if fence == found[1] else fence or found[1]
        held.append(line)
        size += len(line) + 1
    yield "\n".join(held)


def strip_html(lines: Iterable[str]) -> Iterator[str]:
    """Yield plain text without its tags, of which `a<b` is none. A block's edge ends a line."""
    for line in _whole_tags(_visible(iter(lines))):
        if "<" not in line:
            yield _unescape(line)
            continue
        first, *others = (_unescape(_TAG.sub("", part)) for part in _BLOCK.split(line))
        if first.strip():
            yield first
        for part in others:
            yield ""
            if part.strip():
                yield part


def _unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def _visible(lines: Iterator[str]) -> Iterator[str]:
    """Drop scripts, styles and comments, but not the prose between two mentions of their tags."""
    ahead: deque[str] = deque()
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        place = 0
        while "<" in line and (start := _HIDDEN.search(line, place)):
            closing = rf"</{start[1].lower()}\s*>" if start[1] else "-->"
            held, size, since = [line], 0, start.end()
            # Another opening tag ends the search too, so that no stretch is searched twice.
            stop = compiled(f"(?i){closing}|(?P<opens><{start[1].lower() if start[1] else '!--'})")
            while not (end := stop.search(held[-1], since)) and size < _LONGEST_HIDDEN:
                if (more := ahead.popleft() if ahead else next(lines, None)) is None:
                    break
                held.append(more)
                size, since = size + len(more) + 1, 0
            if end and not end["opens"]:
                inside = "\n".join([*held[:-1], held[-1][: end.start()]])[start.end() :]
                is_mentioned = len(held) > 1 and _is_mentioned(line[: start.start()], inside)
                if not is_mentioned and _is_code(inside, is_comment=not start[1]):
                    line = line[: start.start()] + " " + held[-1][end.end() :]
                    continue
            ahead.extendleft(reversed(held[1:]))
            place = start.end()
        yield line


def _is_mentioned(before: str, inside: str) -> bool:
    """Whether a tag that is closed on a later line stands within a sentence."""
    first, last = inside.partition("\n")[0], inside.rpartition("\n")[2]
    if not compiled(r"[^>\s]").match(before.rstrip()[-1:]):
        return False
    return any(part.strip() and not compiled("[{};=]").search(part) for part in (first, last))


def _is_code(inside: str, *, is_comment: bool) -> bool:
    breaks = inside.strip().count("\n")
    if is_comment:
        return breaks < 2 and not compiled(_PROSE).search(inside)
    # Brackets count only as those of a call, since messages have asides and smileys.
    signs = sum(map(inside.count, "{};=")) + 2 * len(compiled(r"(?a)\w\(").findall(inside))
    prose = len(compiled(_PROSE).findall(inside))  # Code has a little, in comments and strings.
    return not inside.strip() or signs > breaks / 3 + 20 * prose


def _whole_tags(lines: Iterator[str]) -> Iterator[str]:
    """Join the lines that one tag is spread over."""
    for line in lines:
        held = [line]
        if "<" in line and (start := _UNFINISHED.search(line)):
            size = 0
            while size < _LONGEST_TAG and (more := next(lines, None)) is not None:
                held.append(more)
                size += len(more) + 1
                if ">" not in more:
                    continue
                joined = " ".join(held)
                if _TAG.match(joined, start.start()) or _BLOCK.match(joined, start.start()):
                    held = [joined]
                    if not (start := _UNFINISHED.search(joined)) or len(joined) > _LONGEST_HIDDEN:
                        break
        yield from held
