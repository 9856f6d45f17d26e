"""How text becomes tokens, and how a corpus becomes sentences. A model file carries both."""

import binascii
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, get_args, get_origin

from ..errors import InputError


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
    user_words: tuple[str, ...] = ()
    subword_model: bytes = b""

    def __post_init__(self) -> None:
        _check_choices(self)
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
        return cls(**{**data, **decoded})


@dataclass(frozen=True)
class ReadingSettings:
    """What applies only to corpora and to the files that `lmtool eval` reads."""

    unit: Literal["sentence", "line", "utterance"] = "sentence"
    unwrap: Literal["auto", "yes", "no"] = "auto"
    encoding: str = "utf-8"
    text_field: str = "text"
    html: Literal["drop", "keep"] = "drop"
    links: Literal["drop", "keep"] = "drop"
    emoji: Literal["drop", "keep"] = "drop"
    control_characters: Literal["drop", "keep"] = "drop"

    def __post_init__(self) -> None:
        _check_choices(self)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**data)


def _check_choices(settings: TextSettings | ReadingSettings) -> None:
    for field in fields(settings):
        value, choices = getattr(settings, field.name), get_args(field.type)
        if get_origin(field.type) is Literal and value not in choices:
            raise InputError(f"{field.name} cannot be {value!r}. Use one of: {', '.join(choices)}.")
        if field.type in (bool, str) and type(value) is not field.type:
            raise InputError(f"{field.name} cannot be {value!r:.60}.")
