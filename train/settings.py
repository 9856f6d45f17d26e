"""The user's choices: one flat set of keys from a preset, a file and options, checked once."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.lines import read_whole
from lmtool.runtime.text.settings import ReadingSettings, TextSettings

from .corpus.settings import CorpusSettings
from .network.settings import NetworkSettings
from .recipe import Recipe

Group = TypeVar("Group")
Location = str | PathLike[str]
Values = Mapping[str, object]

PRESETS = tomllib.loads(resources.files(__package__).joinpath("presets.toml").read_text("utf-8"))
KEYS: dict[type, set[str]] = {
    # The last two are read from the files that `CorpusSettings` names.
    TextSettings: {field.name for field in fields(TextSettings)} - {"user_words", "subword_model"},
    ReadingSettings: {field.name for field in fields(ReadingSettings)},
    CorpusSettings: {field.name for field in fields(CorpusSettings)},
    NetworkSettings: set(NetworkSettings.model_fields),
    Recipe: set(Recipe.model_fields),
}
ALL_KEYS = set().union(*KEYS.values())
LISTS = {"filters", "bands", "band_divisors"}
# Options of the commands that are no settings.
OPTIONS = {"preset", "config", "for", "run", "resume", "from", "device", "out"}
MOST_CONFIG_BYTES = 1 << 20


class Choices:
    """The settings that were given. All others are chosen from the corpus."""

    def __init__(self, values: Values) -> None:
        for key in values:
            if key not in ALL_KEYS:
                raise InputError(f"There is no setting {key!r:.60}. {_suggest(key)}")
        self.values = {
            key: value.strip("[]()").split(",")
            if key in LISTS and isinstance(value, str)
            else value
            for key, value in values.items()
        }
        for group in KEYS:
            for key, value in self.given(group).items():
                # pydantic would take true for 1.
                if isinstance(self.values[key], bool) and not isinstance(value, bool):
                    raise InputError(f"{key} takes a number, not true or false.")

    @classmethod
    def gather(
        cls,
        values: Values | None,
        *,
        preset: str | None,
        config: Location | None,
        purpose: str | None,
    ) -> Self:
        """Merge the sources of settings: `values` win, then `config`, `preset` and `purpose`."""
        merged: dict[str, object] = {}
        if purpose is not None:
            if purpose != "asr":
                raise InputError(f"--for must be asr, not {purpose!r}.")
            merged |= _preset("_for_asr")
        if preset is not None:
            names = [name for name in PRESETS if not name.startswith("_")]
            if preset not in names:
                raise InputError(f"There is no preset {preset!r}. Use one of: {', '.join(names)}.")
            merged |= _preset(preset)
        if config is not None:
            merged |= _read_config(Path(config))
        return cls(merged | dict(values or {}))

    def given(self, group: type) -> dict[str, object]:
        """Return the choices that belong to a group of settings, as their proper types."""
        settings: object = self.settings(group)
        return {key: getattr(settings, key) for key in KEYS[group] & self.values.keys()}

    def settings(self, group: type[Group], defaults: Values | None = None) -> Group:
        """Return a group of settings: the choices, then `defaults`, then the group's own."""
        values = {**(defaults or {}), **self.values}
        if values.get("input") == "characters":
            values.setdefault("tied", False)
        try:
            own = {key: value for key, value in values.items() if key in KEYS[group]}
            return TypeAdapter(group).validate_python(own)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
            if problem["loc"]:
                message = f"{problem['loc'][0]} cannot be {problem['input']!r:.60}: {message}"
            raise InputError(f"{message.rstrip('.')}.") from None

    def differences(self, *stored: object) -> list[str]:
        """Describe each choice that is not what the `stored` groups of settings have."""
        found = []
        for settings in stored:
            group = type(settings)
            for key, value in sorted(self.given(group).items()):
                # What "auto" stood for is stored in its place.
                is_open = value == "auto" and key in ("language", "tokens")
                if value != getattr(settings, key) and not is_open:
                    found.append(f"{key} is {getattr(settings, key)}, not {value}")
        return found


def as_paths(corpus: Sequence[Location] | Location) -> list[Path]:
    """Return one file or folder, or several, as a list."""
    return [Path(corpus)] if isinstance(corpus, (str, PathLike)) else list(map(Path, corpus))


def _preset(name: str) -> dict[str, object]:
    values = dict(PRESETS[name])
    return _preset(values.pop("extends")) | values if "extends" in values else values


def _read_config(path: Path) -> dict[str, object]:
    text = read_whole(path, MOST_CONFIG_BYTES)
    try:
        values = tomllib.loads(text)
        repr(values)  # A number too long to show in a message raises here.
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path} is not TOML: {error!s:.200}. Write one setting a line, as in cell = "gru".'
        ) from None
    return {key.replace("-", "_"): value for key, value in values.items()}


def _suggest(key: str) -> str:
    if key in OPTIONS:
        return f"Give it as --{key}."
    near = difflib.get_close_matches(key, sorted(ALL_KEYS), 1)
    return f"Did you mean {near[0]}?" if near else "docs/training.md lists them."
