"""Putting a finished model's files in place, over nothing but lmtool's own."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.files.model_file import OPENING, OTHER_TARGETS, ModelFile

from .assets import Assets
from .portable import portable_files

Location = str | PathLike[str]


def check_destination(path: Path, assets: Location | None = None) -> None:
    """Refuse to write a model over anything but an earlier one of lmtool's."""
    if assets is not None and Path(assets).is_file():
        raise InputError(f"--assets {assets} is a file. Name a folder.")
    if assets is not None and Path(assets).resolve().is_relative_to(path.resolve()):
        raise InputError(f"--assets {assets} would be the model file, or inside it. Name another.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file. Name the model file to write, such as model.onnx.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            opening = file.read(32)
        if not opening.startswith(OPENING) and not OTHER_TARGETS.match(opening):
            raise InputError(
                f"{path} exists and is not a model that lmtool wrote. Delete it first, or name "
                "another file."
            )


def write_files(files: Mapping[Path, bytes], model: ModelFile, assets: Location | None) -> None:
    """Write `files` in order and then the `assets` of `model`, or nothing if those are refused."""
    plain_files = None if assets is None else Assets(model, Path(assets))
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    if plain_files:
        plain_files.write()


def make_portable(model: Location, path: Location, *, assets: Location | None = None) -> Path:
    """Write the portable graph of a model file, with the same scores. This needs no PyTorch."""
    file, path = ModelFile.open(model), Path(path)
    check_destination(path, assets)
    if path.exists() and path.samefile(model):
        raise InputError(f"The portable graph would replace {model}. Give it another name.")
    write_files(portable_files(file, path), file, assets)
    return path
