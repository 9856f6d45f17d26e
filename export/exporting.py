"""`export`: from a run folder to a checked model file."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, cast, get_args

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.model_file import MAX_FILE_BYTES, ModelFile
from lmtool.train.counts.stored import COUNTS
from lmtool.train.run_folder import RunFolder

from .assembly import OPTIONAL_TABLES
from .counts import verify_tables
from .graph.precision import Precision
from .portable import portable_files, portable_graph
from .sherpa import SherpaTarget, match_symbols, sherpa_graph, verify_sherpa
from .sizing import Sizer
from .writing import check_destination, write_files


@dataclass(frozen=True)
class ExportResult:
    """The file, and the perplexity of validation sentences in PyTorch and from the file.

    `perplexity_before` and `perplexity_after` are the network's alone.
    """

    path: Path
    run: Path
    precision: Precision
    bytes: int
    perplexity_before: float
    perplexity_after: float
    tokens: int
    size_limit: float | None = None  # in MB, if one was given or the table has the default one
    counted_ngrams: int = 0
    perplexity_with_counts: float | None = None  # of the same sentences


def export(
    path: str | PathLike[str],
    *,
    run: str | PathLike[str] | None = None,
    precision: Precision | None = None,
    size: float | None = None,
    target: Literal["lmtool", "portable"] | SherpaTarget = "lmtool",
    token_list: str | PathLike[str] | None = None,
    omit: Collection[str] = (),
    assets: str | PathLike[str] | None = None,
    note: Callable[[str], None] = lambda message: None,
) -> ExportResult:
    """Write the best weights of `run`, by default the newest under ./runs, as a model file.

    A file that is already at `path` is replaced only once the new one has passed its check.
    `size` is the most megabytes, of a million bytes, that the file may take. `precision` is int8
    by default, or int4 where that makes a better file of the given `size`.
    A sherpa-onnx `target` takes its ids from `token_list`, by default the one that `run` was given.
    `omit` may name "pinyin", to leave the tables for pinyin input out of a Chinese model.
    """
    path = Path(path)
    if precision is not None and precision not in get_args(Precision):
        raise InputError(f"precision must be int8, int4, fp16 or fp32, not {precision!r}.")
    if size is not None and not (isinstance(size, (int, float)) and 0 < size < math.inf):
        raise InputError(f"--size must be a number of megabytes above 0, not {size!r}.")
    if others := set(omit) - set(OPTIONAL_TABLES):
        raise InputError(f"--omit takes pinyin, not {min(others)!r}.")
    _check_target(target, token_list, assets)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Write: lmtool export model.onnx --run {path}")
    check_destination(path, assets)
    folder = RunFolder.find(None if run is None else Path(run))
    note(f"Exporting {folder.path}.")
    if unfinished := folder.unfinished():
        note(unfinished)
    corpus = folder.corpus
    if target != "lmtool" and target != "portable":
        symbols = match_symbols(corpus, None if token_list is None else Path(token_list))

    def convert(file: ModelFile) -> bytes:
        if target == "lmtool":
            return file.data
        return portable_graph(file) if target == "portable" else sherpa_graph(file, symbols, target)

    sizer = Sizer(folder, str(path), omit)
    if size is None:
        # Every target then has the same table, and so the same scores.
        made = sizer.default(precision or "int8")
    else:
        made = sizer.best(precision, min(round(size * 1e6), MAX_FILE_BYTES), convert)
    file, found = made.file, made.network
    if made.trial.tables:
        verify_tables(file, corpus.valid)
    elif sizer.counts:
        note("The file has no table of counts: none that fits helps on the validation text.")
    elif folder.description.recipe.counts != "no" and not folder.has(COUNTS):
        note(
            "This run has no counts, so the file has no table. To count its text: "
            f'lmtool train --resume --run "{folder.path}"'
        )
    files = portable_files(file, path) if target == "portable" else {path: convert(file)}
    if target != "lmtool" and target != "portable":
        verify_sherpa(files[path], file, symbols, target, corpus.valid)
    write_files(files, file, assets)
    return ExportResult(
        path,
        folder.path,
        cast("Precision", file.header.precision),
        len(files[path]),
        found.before,
        found.after,
        found.tokens,
        made.limit and made.limit / 1e6,
        made.trial.entries,
        made.trial.perplexity if made.trial.tables else None,
    )


def _check_target(target: str, token_list: object, assets: object) -> None:
    if target in ("lmtool", "portable"):
        if token_list is not None:
            raise InputError("--token-list needs --target sherpa-online or sherpa-offline.")
    elif target not in get_args(SherpaTarget):
        raise InputError(
            f"target must be lmtool, portable, sherpa-online or sherpa-offline, not {target!r}."
        )
    elif assets is not None:
        raise InputError("--assets needs --target lmtool or portable.")
