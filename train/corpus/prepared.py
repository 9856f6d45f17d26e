"""How a corpus was tokenised. `prepare` leaves this beside its text, for training to go on from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.vocabulary.ids import Vocabulary

# What reading JSON of the wrong shape may raise.
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Prepared:
    text: TextSettings
    reading: ReadingSettings
    vocabulary: Vocabulary

    def to_json(self) -> dict[str, Any]:
        return {name: part.to_json() for name, part in vars(self).items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        vocabulary = Vocabulary.from_json(data["vocabulary"])
        written = [*vocabulary, *map(vocabulary.spelling, range(len(vocabulary)))]
        if not all(isinstance(word, str) and word for word in written):
            raise ValueError("the vocabulary holds something that is no token")
        return cls(
            TextSettings.from_json(data["text"]),
            ReadingSettings.from_json(data["reading"]),
            vocabulary,
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.from_json(json.loads(path.read_bytes()))
        except DAMAGE as error:
            raise InputError(f"{path} is damaged ({error}). Run lmtool prepare again.") from error

    def conflicts(self, text: TextSettings) -> list[str]:
        """Return the settings that `text` asks for and that the prepared text does not have."""
        return [
            field.name
            for field in fields(text)
            if getattr(text, field.name) not in (field.default, getattr(self.text, field.name))
        ]
