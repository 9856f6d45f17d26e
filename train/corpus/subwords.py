"""Training a SentencePiece model on the training part."""

import io
import math
from collections import Counter
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.characters import MARKER
from lmtool.runtime.text.pieces import split_units
from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.vocabulary.ids import FIRST_WORD, UNKNOWN_TOKEN

from .encoding import count_tokens
from .workers import Progress

_MOST_UNITS = 200_000
_MOST_MERGES = 16_000
_LONGEST_UNIT = 200


def train_subwords(
    train: Path, text: TextSettings, vocabulary_size: int | None, progress: Progress
) -> bytes:
    """Return a BPE model, learned from the commonest words of `train` and their counts."""
    import sentencepiece

    counts = count_tokens(train, split_units, progress)
    units: Counter[str] = Counter()
    for unit, count in counts.most_common(_MOST_UNITS):
        for part in filter(None, unit.split(UNKNOWN_TOKEN)):
            units[part[:_LONGEST_UNIT].replace(MARKER, " ")] += count
    if vocabulary_size:
        size = vocabulary_size - FIRST_WORD + 1  # SentencePiece counts its own <unk>.
    else:
        merges = min(_MOST_MERGES, round(2.5 * math.sqrt(counts.total())))
        size = len(set("".join(units))) + merges + 1

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{unit}\t{count}" for unit, count in units.items()),
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.99999,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            # With punctuation gone, this rule would only keep "'s" from being a piece.
            split_by_unicode_script=text.punctuation == "keep",
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise InputError(
            f"Cannot train {size:,} subwords on this corpus, which has "
            f"{len(set(''.join(units))):,} different characters. Raise --vocabulary-size, "
            "or use other --tokens."
        ) from error
    return model.getvalue()
