"""`export`: from a run folder to a checked model file."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.files.model_file import ModelFile
from lmtool.train.evaluation import start_state
from lmtool.train.run_folder import RunFolder

from .assembly import OPTIONAL_TABLES, assemble
from .assets import write_assets
from .graph.precision import Precision
from .sherpa import SherpaTarget, match_symbols, sherpa_graph, verify_sherpa
from .verification import verify


@dataclass(frozen=True)
class ExportResult:
    """The file, and the perplexity of validation sentences in PyTorch and from the file."""

    path: Path
    run: Path
    precision: Precision
    bytes: int
    perplexity_before: float
    perplexity_after: float
    tokens: int


def export(
    path: str | PathLike[str],
    *,
    run: str | PathLike[str] | None = None,
    precision: Precision = "int8",
    target: Literal["lmtool"] | SherpaTarget = "lmtool",
    token_list: str | PathLike[str] | None = None,
    omit: Collection[str] = (),
    assets: str | PathLike[str] | None = None,
    note: Callable[[str], None] = lambda message: None,
) -> ExportResult:
    """Write the best weights of `run`, by default the newest under ./runs, as a model file.

    A file that is already at `path` is replaced only once the new one has passed its check.
    A sherpa-onnx `target` takes its ids from `token_list`, by default the one that `run` was given.
    `omit` names tables of a Chinese model to leave out: "pinyin", and "seen", which rescoring uses.
    """
    path = Path(path)
    if precision not in get_args(Precision):
        raise InputError(f"precision must be int8, int4, fp16 or fp32, not {precision!r}.")
    if others := set(omit) - set(OPTIONAL_TABLES):
        raise InputError(f"--omit takes {' or '.join(OPTIONAL_TABLES)}, not {min(others)!r}.")
    _check_target(target, token_list, assets)
    _check_destination(path)
    if assets is not None and Path(assets).is_file():
        raise InputError(f"--assets {assets} is a file. Name a folder.")
    folder = RunFolder.find(None if run is None else Path(run))
    note(f"Exporting {folder.path}.")
    network, corpus = folder.best_network(), folder.corpus
    if target != "lmtool":
        symbols = match_symbols(corpus, None if token_list is None else Path(token_list))
    start = start_state(network, folder.description.recipe, corpus.valid)
    data = assemble(network, start, corpus, precision, omit)
    file = ModelFile(data, str(path))
    found = verify(file, network, start, corpus.valid)
    if target != "lmtool":
        data = sherpa_graph(file, symbols, target)
        verify_sherpa(data, file, symbols, target, corpus.valid)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)
    if assets is not None:
        write_assets(path, Path(assets))
    return ExportResult(
        path, folder.path, precision, len(data), found.before, found.after, found.tokens
    )


def _check_target(target: str, token_list: object, assets: object) -> None:
    if target == "lmtool":
        if token_list is not None:
            raise InputError("--token-list needs --target sherpa-online or sherpa-offline.")
    elif target not in get_args(SherpaTarget):
        raise InputError(f"target must be lmtool, sherpa-online or sherpa-offline, not {target!r}.")
    elif assets is not None:
        raise InputError("--assets describes a file of --target lmtool. Leave one of them out.")


def _check_destination(path: Path) -> None:
    """Refuse what is more likely the user's run or text than an earlier model."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Write: lmtool export model.onnx --run {path}")
    if path.exists() and path.suffix != ".onnx":
        raise InputError(f"{path} exists and is not an .onnx file. Name the model file to write.")
