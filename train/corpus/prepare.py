"""Writing a corpus out as text that people and other tools can read."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.text.sources import PARTS, PREPARED_FILE, REPORT_FILE

from .build import encode_parts
from .parts import write_parts
from .prepared import Prepared
from .report import Report
from .settings import CorpusSettings
from .workers import Progress, no_progress


def prepare(
    sources: Sequence[Path],
    out: Path,
    *,
    text: TextSettings,
    reading: ReadingSettings,
    settings: CorpusSettings,
    seed: int,
    note: Callable[[str], None],
    progress: Progress = no_progress,
) -> Report:
    """Write train.txt, valid.txt, test.txt, a report and the settings. Overwrite nothing."""
    names = [PREPARED_FILE, REPORT_FILE, *(f"{part}.txt" for part in PARTS)]
    if taken := [name for name in names if (out / name).exists()]:
        raise InputError(f"{out} already holds {', '.join(taken)}. Give --out a new folder.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        temporary = TemporaryDirectory(prefix=".text-", dir=out)
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Give another --out.") from None
    with temporary:
        scratch = Path(temporary.name)
        parts = write_parts(
            sources,
            scratch,
            text=text,
            reading=reading,
            settings=settings,
            seed=seed,
            note=note,
            progress=progress,
        )
        corpus = encode_parts(parts, scratch, settings, None, note, progress)
        report = corpus.report
        record = Prepared(corpus.text, corpus.reading, corpus.vocabulary)
        del corpus  # Windows cannot delete a file that is still mapped.
        (scratch / PREPARED_FILE).write_bytes(json.dumps(record.to_json()).encode())
        (scratch / REPORT_FILE).write_text("\n".join([*report.lines(), ""]), encoding="utf-8")
        for name in names:
            (scratch / name).chmod(0o600)  # The corpus may be for its owner's eyes alone.
            (scratch / name).rename(out / name)
    return report
