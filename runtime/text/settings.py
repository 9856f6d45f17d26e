"""How text becomes tokens, and how a corpus becomes sentences. A model file carries both."""

import binascii
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, Self, get_args, get_origin

from ..errors import InputError

# The language of a model whose file names none. Each text's own language is then guessed, and no
# shorthand is expanded, because that is how the model's training text was normalised.
UNSTATED = "unstated"

Format = Literal[
    "auto",
    "text",
    "jsonl",
    "csv",
    "tsv",
    "parquet",
    "subtitles",
    "kaldi",
    "html",
    "markdown",
    "chat",
]
Private = Literal["auto", "drop", "keep"]


@dataclass(frozen=True)
class TextSettings:
    """What applies to every text, in training and at run time."""

    tokens: Literal["auto", "word", "char", "subword"] = "auto"
    pretokenized: bool = False
    case: Literal["fold", "keep"] = "fold"
    shown_case: Literal["usual", "lower", "upper"] = "usual"
    width: Literal["fold", "keep"] = "fold"
    punctuation: Literal["keep", "drop"] = "keep"
    script: Literal["keep", "simplified", "traditional"] = "keep"
    contractions: Literal["split", "keep"] = "split"
    numbers: Literal["keep", "spell"] = "keep"
    control_characters: Literal["drop", "keep"] = "drop"
    language: str = "auto"  # An ISO 639 code. Preparing a corpus replaces "auto" with one.
    user_words: tuple[str, ...] = ()
    subword_model: bytes = b""

    def __post_init__(self) -> None:
        _check_choices(self)
        if not re.fullmatch(f"auto|{UNSTATED}|[a-z]{{2,3}}", self.language):
            raise InputError(
                f"language cannot be {self.language!r:.60}. Give a code such as en, zh or de."
            )
        if not all(isinstance(word, str) for word in self.user_words):
            raise InputError("user_words must be a list of words.")

    @property
    def marks_words(self) -> bool:
        """Whether tokens are parts of words, so that a marker shows where each word begins."""
        return self.tokens in ("char", "subword")

    def show(self, spelling: str) -> str:
        """Return `spelling` in the case that `shown_case` asks for."""
        if self.shown_case == "usual":
            return spelling
        return spelling.lower() if self.shown_case == "lower" else spelling.upper()

    def to_json(self) -> dict[str, Any]:
        model = binascii.b2a_base64(self.subword_model, newline=False).decode()
        return {**vars(self), "user_words": list(self.user_words), "subword_model": model}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        decoded = {
            "user_words": tuple(data["user_words"]),
            "subword_model": binascii.a2b_base64(data["subword_model"]),
        }
        return cls(**{"language": UNSTATED, **data, **decoded})


@dataclass(frozen=True)
class ReadingSettings:
    """What applies only to corpora and to the files that `lmtool eval` reads."""

    unit: Literal["sentence", "line", "utterance"] = "sentence"
    unwrap: Literal["auto", "yes", "no"] = "auto"
    encoding: str = "utf-8"
    format: Format = "auto"
    text_field: str = "text"
    html: Literal["drop", "keep"] = "drop"
    links: Literal["drop", "keep"] = "drop"
    emoji: Literal["drop", "keep"] = "drop"
    private: Private = "auto"  # "auto" drops it from all but pretokenized text.

    def __post_init__(self) -> None:
        _check_choices(self)

    def for_new_text(
        self, *, encoding: str = "utf-8", format: Format = "auto", private: Private = "auto"
    ) -> Self:
        """Return a model's settings without those that were true only of its own corpus."""
        return replace(self, encoding=encoding, format=format, private=private)

    def drops_private(self, text: TextSettings) -> bool:
        return self.private == "drop" or (self.private == "auto" and not text.pretokenized)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        # Format 1 has no `private`, and has `control_characters` here.
        known = {key: value for key, value in data.items() if key != "control_characters"}
        return cls(**{"private": "keep", **known})


def _check_choices(settings: TextSettings | ReadingSettings) -> None:
    for field in fields(settings):
        value, choices = getattr(settings, field.name), get_args(field.type)
        if get_origin(field.type) is Literal and value not in choices:
            raise InputError(f"{field.name} cannot be {value!r}. Use one of: {', '.join(choices)}.")
        if field.type in (bool, str) and type(value) is not field.type:
            raise InputError(f"{field.name} cannot be {value!r:.60}.")
