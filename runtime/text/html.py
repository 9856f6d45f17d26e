"""Removing HTML from a stream of lines that may be plain text, where `a<b` is no tag."""

import html
import re
from collections.abc import Iterable, Iterator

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
# A `<script>` that prose merely mentions must not swallow the rest of the file.
_LONGEST_HIDDEN = 1_000_000


def strip_html(lines: Iterable[str]) -> Iterator[str]:
    """Yield the visible text. The edge of a block, such as a paragraph, ends a line."""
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
    """Drop scripts, styles and comments, which may span lines."""
    for line in lines:
        while "<" in line and (start := _HIDDEN.search(line)):
            closing = re.compile(rf"(?i)</{start[1]}\s*>" if start[1] else "-->")
            held, size = [line], 0
            end = closing.search(line, start.end())
            while not end and size < _LONGEST_HIDDEN and (more := next(lines, None)) is not None:
                held.append(more)
                size += len(more) + 1
                end = closing.search(more)
            if not end:
                *before, line = held
                yield from before
                break
            line = line[: start.start()] + " " + held[-1][end.end() :]
        yield line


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
