"""The texts of a corpus in JSON Lines."""

import json
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError
from ..files.lines import read_lines
from .settings import ReadingSettings


def read_records(path: Path, reading: ReadingSettings) -> Iterator[str]:
    """Yield each line's text. A record whose field is null has none."""
    field = reading.text_field
    for number, line in enumerate(read_lines(path, reading.encoding), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {number}, is not JSON ({getattr(error, 'msg', error)}). "
                "JSON Lines has one whole object on each line."
            ) from None
        if isinstance(record, dict) and record.get(field, "") is None:
            continue
        text = record.get(field) if isinstance(record, dict) else record
        if not isinstance(text, str):
            found = f" It has: {', '.join(record):.200}." if isinstance(record, dict) else ""
            raise InputError(
                f'{path}, line {number}, has no text in a field "{field}".{found} '
                "Name the field with --set text_field=NAME."
            )
        # JSON can hold half of a surrogate pair, which UTF-8 cannot.
        yield text.encode(errors="ignore").decode()
