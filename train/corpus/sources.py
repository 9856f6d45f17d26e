"""The fingerprints of a corpus's files, and the corpus that comes with the interpreter."""

import hashlib
import re
from pathlib import Path


def fingerprint(path: Path) -> str:
    """Return the SHA-256 of a file. A pipe can be read only once, so it has none."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_builtin_corpus(path: Path) -> None:
    """Write the prose of the Python language reference, a paragraph on each line."""
    from pydoc_data.topics import topics

    # Topics share whole sections, which would put the test text in the training part.
    blocks = (block for name in sorted(topics) for block in re.split(r"\n\s*\n", topics[name]))
    prose = (block for block in blocks if not re.search(r">>>|::=|[-=*~+]{4}|^\s*\|", block))
    paragraphs = dict.fromkeys(" ".join(block.split()) for block in prose)
    path.write_text("\n".join(paragraphs), encoding="utf-8")
