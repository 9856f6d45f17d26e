"""Raw files to one file of prepared sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from lmtool.runtime.chunks import chunks
from lmtool.runtime.errors import InputError
from lmtool.runtime.text.documents import Document, FileReport
from lmtool.runtime.text.sentences import Cleaner, read_sentences
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer

from .spellings import Surfaces, count_surfaces
from .workers import Progress, parallel_map

BATCH_SIZE = 1 << 19  # characters
_NAMED_FILES = 10
_SAMPLED_FILES, _SAMPLED_CHARACTERS = 20, 400_000


@dataclass
class Cleaned:
    """What was learned from the sentences on the way."""

    sentences: int = 0
    tokens: int = 0  # An estimate, if the tokens are subwords.
    private: int = 0  # stretches that were replaced by <unk>
    surfaces: Surfaces = field(default_factory=Surfaces)
    examples: list[tuple[str, str]] = field(default_factory=list)  # before, after
    files: list[FileReport] = field(default_factory=list)


class Reader:
    """The files of one part, each of which is read once."""

    def __init__(
        self, files: Sequence[Path], reading: ReadingSettings, *, verbatim: bool, progress: Progress
    ) -> None:
        self._files, self._reading, self._verbatim = files, reading, verbatim
        self._sizes = [path.stat().st_size for path in files]
        self._progress, self._total, self._done = progress, sum(self._sizes) or 1, 0
        self._opened: dict[int, Document] = {}

    def sample(self) -> list[tuple[str, float]]:
        """Return the start of the largest files, each weighted by its file's size."""
        largest = sorted(range(len(self._files)), key=lambda n: -self._sizes[n])[:_SAMPLED_FILES]
        self._opened = {number: self._open(number) for number in largest}
        texts = [self._opened[n].peek(_SAMPLED_CHARACTERS // len(largest)) for n in largest]
        return [
            (text, max(1, self._sizes[number] / len(text.encode())))
            for number, text in zip(largest, texts, strict=True)
            if text
        ]

    def clean(self, out: Path, tokenizer: Tokenizer) -> Cleaned:
        """Write the sentences to `out`, one on each line."""
        total, kept = Cleaned(), Counter[int]()
        batches = chunks(self._paragraphs(total.files), lambda item: len(item[1]), BATCH_SIZE)
        with out.open("wb") as file:
            for text, part, own in parallel_map(partial(_clean, tokenizer, self._reading), batches):
                file.write(text)
                total.sentences += part.sentences
                total.tokens += part.tokens
                total.private += part.private
                total.surfaces.add(part.surfaces)
                total.examples = total.examples or part.examples
                kept.update(own)
        total.files = [replace(report, kept=kept[n]) for n, report in enumerate(total.files)]
        return _not_empty(total, self._files)

    def _paragraphs(self, reports: list[FileReport]) -> Iterator[tuple[int, str]]:
        for number, size in enumerate(self._sizes):
            document = self._opened.pop(number, None) or self._open(number)
            for paragraph in document:
                yield number, paragraph
            reports.append(document.report(kept=0))
            self._done += size
            self._advance(0)

    def _open(self, number: int) -> Document:
        path = self._files[number]
        return Document(path, self._reading, verbatim=self._verbatim, progress=self._advance)

    def _advance(self, done: int) -> None:
        self._progress("reading the text", min(1, (self._done + done) / self._total))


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
        names = ", ".join(map(str, files[:_NAMED_FILES]))
        how = f" It was read as {cleaned.files[0].read_as}; see --format." if cleaned.files else ""
        raise InputError(f"There is no text in {names}, or none is left after cleaning.{how}")
    return cleaned


def _clean(
    tokenizer: Tokenizer, reading: ReadingSettings, paragraphs: list[tuple[int, str]]
) -> tuple[bytes, Cleaned, Counter[int]]:
    """Return the prepared lines, what they teach, and the characters kept of each file."""
    settings = tokenizer.settings
    cleaner, kept = Cleaner(reading, settings), Counter[int]()
    sentences: list[str] = []
    for number, paragraph in paragraphs:
        before = cleaner.kept
        sentences += cleaner.sentences(paragraph)
        kept[number] += cleaner.kept - before
    lines = list(filter(None, map(tokenizer.prepare, sentences)))
    text = "".join(line + "\n" for line in lines)
    data = text.encode()
    if settings.marks_words:
        tokens = len(text) if settings.tokens == "char" else len(data) // 4
    else:
        tokens = text.count(" ") + len(lines)
    surfaces = Surfaces() if settings.pretokenized else count_surfaces(sentences, settings)
    cleaned = Cleaned(len(lines), tokens, cleaner.private, surfaces)
    for raw in dict.fromkeys(paragraphs[len(paragraphs) * n // 4][1] for n in (1, 2, 3)):
        before = cleaner.private
        shown = cleaner.clean(raw)
        after = " </s> ".join(map(tokenizer.prepare, cleaner.sentences(raw)))
        cleaned.examples.append((raw if cleaner.private == before else shown, after))
    return data, cleaned, kept
