"""Building a corpus: sentences, then a vocabulary from the training part, then ids."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.model_file import MAX_VOCABULARY
from lmtool.runtime.text.characters import has_han
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.text.sources import PARTS
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import END, Vocabulary

from .corpus import Corpus, ids_path, map_ids
from .encoding import count_tokens, write_ids
from .parts import Parts, write_parts
from .report import PartReport, Report, count_overlap, describe_language, shorten
from .settings import CorpusSettings
from .sources import fingerprint
from .spellings import usual_spellings
from .subwords import train_subwords
from .token_choice import choose_tokens
from .workers import Progress, no_progress

_ALARMING_UNKNOWN_RATE = 0.3


def build_corpus(
    sources: Sequence[Path],
    folder: Path,
    *,
    text: TextSettings,
    reading: ReadingSettings,
    settings: CorpusSettings,
    seed: int,
    vocabulary: Vocabulary | None = None,
    note: Callable[[str], None],
    progress: Progress = no_progress,
) -> Corpus:
    """Write the ids of `sources` into `folder`.

    To fine-tune a model, give its `vocabulary`. The new text's words are added after its own, up
    to `settings.vocabulary_size`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # Not the system's temporary folder, which may be small, or held in memory.
    with TemporaryDirectory(prefix=".text-", dir=folder) as scratch:
        parts = write_parts(
            sources,
            Path(scratch),
            text=text,
            reading=reading,
            settings=settings,
            seed=seed,
            note=note,
            progress=progress,
            keeps_text=vocabulary is not None,
        )
        if vocabulary is not None and parts.prepared_vocabulary is not None:
            parts = _for_model(parts, text)
        corpus = encode_parts(parts, folder, settings, vocabulary, note, progress)
    corpus.save_description(folder)
    return corpus


def encode_parts(
    parts: Parts,
    folder: Path,
    settings: CorpusSettings,
    vocabulary: Vocabulary | None,
    note: Callable[[str], None],
    progress: Progress,
) -> Corpus:
    text, paths = parts.text, parts.paths
    if text.tokens == "subword" and not text.subword_model:
        model = train_subwords(paths["train"], text, settings.vocabulary_size, progress)
        text = replace(text, subword_model=model)
    tokenizer = Tokenizer(text)
    if vocabulary is None:
        vocabulary = _build_vocabulary(parts, tokenizer, settings, progress)
    elif (room := (settings.vocabulary_size or MAX_VOCABULARY) - len(vocabulary)) > 0:
        own = _build_vocabulary(parts, tokenizer, replace(settings, vocabulary_size=None), progress)
        vocabulary = _extended(vocabulary, own, room)
    counts = {
        part: write_ids(paths[part], ids_path(folder, part), tokenizer, vocabulary, progress)
        for part in PARTS
    }

    is_han = list(map(has_han, vocabulary))
    if text.pretokenized and not text.marks_words:
        # These let the runtime segment Chinese that arrives without spaces.
        text = replace(text, user_words=tuple(filter(has_han, vocabulary)))
    train, valid, test = (PartReport.from_counts(counts[part]) for part in PARTS)
    report = Report(
        train,
        valid,
        test,
        vocabulary_size=len(vocabulary),
        han_share=float(
            counts["train"][is_han].sum() / max(1, train.tokens - counts["train"][END])
        ),
        overlap=count_overlap(paths["train"], paths["test"]),
        examples=tuple((shorten(raw), shorten(done)) for raw, done in parts.training.examples),
        files=tuple(parts.files),
        private=parts.private,
        language=describe_language(text),
    )
    if train.unknown_rate > _ALARMING_UNKNOWN_RATE:
        note(
            f"{train.unknown_rate:.0%} of the training tokens are not in the vocabulary. "
            "Check that it suits this text and --tokens."
        )
    return Corpus(
        train=map_ids(folder, "train", train.tokens),
        valid=map_ids(folder, "valid", valid.tokens),
        test=map_ids(folder, "test", test.tokens),
        vocabulary=vocabulary,
        counts=counts["train"],
        text=text,
        reading=parts.reading,
        report=report,
        sources={str(path.absolute()): fingerprint(path) for path in parts.sources},
    )


def _for_model(parts: Parts, text: TextSettings) -> Parts:
    """Fine-tuning keeps the model's own settings, so the prepared text must have been made so."""
    # The language changes no token but a spelled number.
    language = parts.text.language if text.numbers == "spell" else text.language
    own = replace(parts.text, subword_model=text.subword_model, language=language)
    if not text.pretokenized and own != text:
        raise InputError(
            "This corpus was prepared with other settings than the model's. Give the raw text."
        )
    return replace(parts, text=text)


def _build_vocabulary(
    parts: Parts, tokenizer: Tokenizer, settings: CorpusSettings, progress: Progress
) -> Vocabulary:
    earlier = parts.prepared_vocabulary
    if earlier is not None and not (settings.vocabulary_size or settings.token_list):
        return earlier
    counts = count_tokens(parts.paths["train"], tokenizer.split_prepared, progress)
    if not (tokens := choose_tokens(counts, tokenizer, settings)):
        source = settings.token_list or "The training text"
        raise InputError(f"{source} has no token but <unk> and the like, so none can be learned.")
    if earlier is not None:
        spellings = {token: earlier.spelling(i) for token, i in earlier.ids.items()}
        capitalized = earlier.capitalized
    else:
        spellings = usual_spellings(parts.training.surfaces, tokenizer, tokens)
        capitalized = parts.training.surfaces.capitalized
    shown = {token: tokenizer.settings.show(spellings.get(token, token)) for token in tokens}
    return Vocabulary(tokens, shown, capitalized=capitalized)


def _extended(known: Vocabulary, new: Vocabulary, room: int) -> Vocabulary:
    """Return `known` with its ids unchanged, then the commonest `room` tokens that it lacks."""
    added = {token: new.spelling(i) for token, i in new.ids.items() if token not in known.ids}
    spellings = {token: known.spelling(i) for token, i in known.ids.items()} | added
    tokens = [*known.tokens, *list(added)[:room]]
    return Vocabulary(tokens, spellings, capitalized=known.capitalized)
