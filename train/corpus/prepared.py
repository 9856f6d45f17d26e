"""The record that `prepare` leaves beside its text, so that training carries on from there."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.vocabulary import Vocabulary


@dataclass(frozen=True)
class Prepared:
    text: TextSettings
    reading: ReadingSettings
    vocabulary: Vocabulary

    def to_bytes(self) -> bytes:
        return json.dumps({name: part.to_json() for name, part in vars(self).items()}).encode()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = json.loads(path.read_bytes())
            return cls(
                TextSettings.from_json(data["text"]),
                ReadingSettings.from_json(data["reading"]),
                Vocabulary.from_json(data["vocabulary"]),
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Run lmtool prepare again.") from error

    def conflicts(self, text: TextSettings) -> list[str]:
        """Return the settings that `text` asks for and that the prepared text does not have."""
        return [
            field.name
            for field in fields(text)
            if getattr(text, field.name) not in (field.default, getattr(self.text, field.name))
        ]
