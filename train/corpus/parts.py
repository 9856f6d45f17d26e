"""From sources to train.txt, valid.txt and test.txt of prepared sentences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.characters import han_runs
from lmtool.runtime.text.documents import FileReport
from lmtool.runtime.text.language import UNSPACED, detect_language
from lmtool.runtime.text.private import hide_private
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.text.sources import PARTS, PREPARED_FILE, find_sources, is_prepared
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import Vocabulary

from .cleaning import Cleaned, Reader, copy_prepared
from .prepared import Prepared
from .settings import CorpusSettings
from .sources import write_builtin_corpus
from .splitting import split_corpus
from .word_lists import read_first_column
from .workers import Progress


@dataclass(frozen=True)
class Parts:
    paths: dict[str, Path]
    text: TextSettings
    reading: ReadingSettings
    training: Cleaned
    files: list[FileReport]  # of all three parts
    private: int
    sources: list[Path]
    prepared_vocabulary: Vocabulary | None  # What `prepare` chose, if the source is its folder.


def write_parts(
    sources: Sequence[Path],
    folder: Path,
    *,
    text: TextSettings,
    reading: ReadingSettings,
    settings: CorpusSettings,
    seed: int,
    note: Callable[[str], None],
    progress: Progress,
    keeps_text: bool = False,
) -> Parts:
    """Write the three parts into `folder`. With `keeps_text`, `text` is a model's own."""
    text = _load_models(text, settings, note)
    files = find_sources(sources, reading, note, {"valid": settings.valid, "test": settings.test})
    used = [path for part in PARTS for path in files[part]]
    used += filter(None, (settings.token_list, settings.subword_model, settings.user_dictionary))
    prepared = _find_prepared(files["train"], text, note)
    if prepared:
        text, reading = prepared.text, _reading_beside(prepared, reading)
        used.append(files["train"][0].with_name(PREPARED_FILE))
    if not sources:
        note("No corpus was given, so this uses the built-in one: the Python language reference.")
        files["train"] = [folder / "built-in.txt"]
        write_builtin_corpus(files["train"][0])

    own = reading if sources else replace(reading, encoding="utf-8", format="text", unwrap="no")
    readers = {
        part: Reader(
            files[part],
            own if part == "train" else reading,
            verbatim=text.pretokenized,
            progress=progress,
        )
        for part in PARTS
    }
    if not (prepared or keeps_text):
        text = _suit(text, reading, settings, readers["train"].sample(), note)

    def clean(part: str, out: Path) -> Cleaned:
        if prepared and len(files[part]) == 1 and is_prepared(files[part][0]):
            return copy_prepared(files[part][0], out)
        return readers[part].clean(out, Tokenizer(text))

    paths = {part: folder / f"{part}.txt" for part in PARTS}
    given = [clean(part, paths[part]) for part in ("valid", "test") if files[part]]
    whole = folder / "whole.txt"
    training = clean("train", whole)
    split_corpus(
        whole,
        paths["train"],
        {part: paths[part] for part in PARTS if not files[part]},
        sentences=training.sentences,
        tokens=training.tokens,
        seed=seed,
        note=note,
        progress=progress,
    )
    reports = [file for part in [training] * bool(sources) + given for file in part.files]
    private = sum(part.private for part in [training, *given])
    vocabulary = prepared.vocabulary if prepared else None
    return Parts(paths, text, reading, training, reports, private, used, vocabulary)


def _suit(
    text: TextSettings,
    reading: ReadingSettings,
    settings: CorpusSettings,
    samples: Sequence[tuple[str, float]],
    note: Callable[[str], None],
) -> TextSettings:
    """Settle what the settings leave to the corpus: its language, and the tokens that suit that."""
    if text.language == "auto":
        text = replace(text, language=detect_language(samples))
    is_open = text.tokens == "auto" and not (text.pretokenized or settings.token_list)
    if is_open and text.language in UNSPACED:
        text = replace(text, tokens="subword")
    is_unasked = text.pretokenized and reading.private == "auto"
    if is_unasked and any(hide_private(sample)[1] for sample, _ in samples):
        note(
            "This text seems to hold private numbers, addresses or keys, and --pretokenized "
            "changes nothing. Add --private drop to remove them."
        )
    return text


def _reading_beside(prepared: Prepared, reading: ReadingSettings) -> ReadingSettings:
    """Return how to read raw held-out text that is given with a prepared folder."""
    if reading.private == "drop" and not prepared.reading.drops_private(prepared.text):
        raise InputError("This corpus was prepared with its private text. Give the raw text.")
    return replace(prepared.reading, encoding=reading.encoding, format=reading.format)


def _load_models(
    text: TextSettings, settings: CorpusSettings, note: Callable[[str], None]
) -> TextSettings:
    """Put the user's dictionary and subword model into the settings that the model will carry."""
    if settings.subword_model:
        if text.tokens not in ("auto", "subword"):
            raise InputError(f"--subword-model needs --tokens subword, not {text.tokens}.")
        try:
            model = settings.subword_model.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {settings.subword_model}: {error.strerror}.") from None
        text = replace(text, tokens="subword", subword_model=model)
        Tokenizer(text).tokenize("a")  # Refuses a file that is no model, before the long work.
    if settings.user_dictionary:
        if text.marks_words or text.pretokenized:
            raise InputError("--user-dictionary needs --tokens word, and no --pretokenized.")
        words = tuple(read_first_column(settings.user_dictionary))
        if mixed := [word for word in words if not han_runs().fullmatch(word)]:
            note(
                f"{settings.user_dictionary}: only words of Han characters take effect, "
                f"which leaves out {len(mixed):,}, such as {mixed[0]}."
            )
        text = replace(text, tokens="word", user_words=words)
    if settings.token_list:
        read_first_column(settings.token_list)  # Likewise refused before the long work.
    return text


def _find_prepared(
    training: Sequence[Path], text: TextSettings, note: Callable[[str], None]
) -> Prepared | None:
    folder = next((path.parent for path in training if is_prepared(path)), None)
    if folder is None:
        return None
    if len(training) > 1:
        raise InputError(f"{folder} is already prepared. Give it alone, or prepare all together.")
    prepared = Prepared.read(folder / PREPARED_FILE)
    # --pretokenized describes these files truly, so it is no conflict.
    if conflicts := prepared.conflicts(replace(text, pretokenized=False)):
        raise InputError(
            f"{folder} was prepared with other settings: {', '.join(conflicts)}. "
            "Leave them out, or start from the raw text."
        )
    note(f"{folder} was made by lmtool prepare, so its text settings apply.")
    return prepared
