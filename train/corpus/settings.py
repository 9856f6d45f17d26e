"""The choices of vocabulary and held-out text."""

from dataclasses import dataclass
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.model_file import MAX_VOCABULARY
from lmtool.runtime.vocabulary.ids import FIRST_WORD


@dataclass(frozen=True)
class CorpusSettings:
    vocabulary_size: int | None = None  # With the control tokens. None chooses from the corpus.
    valid: Path | None = None
    test: Path | None = None
    token_list: Path | None = None
    subword_model: Path | None = None
    user_dictionary: Path | None = None

    def __post_init__(self) -> None:
        if self.vocabulary_size is None:
            return
        if self.vocabulary_size <= FIRST_WORD:
            raise InputError(
                f"--vocabulary-size {self.vocabulary_size} leaves no room beside the "
                f"{FIRST_WORD} control tokens. Give a larger one."
            )
        if self.vocabulary_size > MAX_VOCABULARY:
            raise InputError(f"--vocabulary-size may be at most {MAX_VOCABULARY:,}.")
        if self.token_list:
            raise InputError("--token-list fixes the vocabulary. Leave out --vocabulary-size.")
