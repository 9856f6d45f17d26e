"""Raw files to one file of prepared sentences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lmtool.runtime.chunks import chunks
from lmtool.runtime.errors import InputError
from lmtool.runtime.text.paragraphs import read_paragraphs
from lmtool.runtime.text.sentences import read_sentences, split_sentences
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer

from .spellings import Surfaces, count_surfaces
from .workers import parallel_map

BATCH_SIZE = 1 << 19  # characters
_NOTED_FILES = 10


@dataclass
class Cleaned:
    """What was learned from the sentences on the way."""

    sentences: int = 0
    tokens: int = 0  # An estimate, if the tokens are subwords.
    surfaces: Surfaces = field(default_factory=Surfaces)
    examples: list[tuple[str, str]] = field(default_factory=list)  # before, after


def clean_files(
    files: Sequence[Path],
    out: Path,
    tokenizer: Tokenizer,
    reading: ReadingSettings,
    note: Callable[[str], None],
) -> Cleaned:
    """Write the sentences of `files` to `out`, one on each line."""
    verbatim = tokenizer.settings.pretokenized

    def note_layout(message: str) -> None:
        note(f"{message} --unwrap yes or no overrides that.")

    paragraphs = (
        paragraph
        for number, path in enumerate(files)
        for paragraph in read_paragraphs(
            path,
            reading,
            note_layout if number < _NOTED_FILES else lambda _: None,
            verbatim=verbatim,
        )
    )
    batches = chunks(filter(str.strip, paragraphs), len, BATCH_SIZE)
    total = Cleaned()
    with out.open("wb") as file:
        for text, part in parallel_map(partial(_clean, tokenizer, reading), batches):
            file.write(text)
            total.sentences += part.sentences
            total.tokens += part.tokens
            total.surfaces.add(part.surfaces)
            total.examples = total.examples or part.examples
    return _not_empty(total, files)


def copy_prepared(path: Path, out: Path) -> Cleaned:
    """Copy what `prepare` wrote, which an editor may have saved again since."""
    total = Cleaned()
    with out.open("wb") as file:
        for words in map(str.split, read_sentences(path, ReadingSettings(), TextSettings())):
            file.write(f"{' '.join(words)}\n".encode())
            total.sentences += 1
            total.tokens += len(words) + 1
    return _not_empty(total, [path])


def _not_empty(cleaned: Cleaned, files: Sequence[Path]) -> Cleaned:
    if not cleaned.sentences:
        names = ", ".join(map(str, files[:_NOTED_FILES]))
        raise InputError(f"There is no text in {names}, or none is left after cleaning.")
    return cleaned


def _clean(
    tokenizer: Tokenizer, reading: ReadingSettings, paragraphs: list[str]
) -> tuple[bytes, Cleaned]:
    settings = tokenizer.settings
    split = partial(split_sentences, reading=reading, verbatim=settings.pretokenized)
    sentences = [sentence for paragraph in paragraphs for sentence in split(paragraph)]
    lines = list(filter(None, map(tokenizer.prepare, sentences)))
    text = "".join(line + "\n" for line in lines)
    data = text.encode()
    if settings.marks_words:
        tokens = len(text) if settings.tokens == "char" else len(data) // 4
    else:
        tokens = text.count(" ") + len(lines)
    shown = dict.fromkeys(paragraphs[len(paragraphs) * quarter // 4] for quarter in (1, 2, 3))
    examples = [(raw, " </s> ".join(map(tokenizer.prepare, split(raw)))) for raw in shown]
    surfaces = Surfaces() if settings.pretokenized else count_surfaces(sentences, settings)
    return data, Cleaned(len(lines), tokens, surfaces, examples)
