"""`lmtool export` and `lmtool info`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from .console import note, result, suggest, to_json
from .options import Commands, Json, Model


def export(
    path: Annotated[Path, Argument(metavar="MODEL", help="The file to write.")],
    run: Annotated[
        Path | None, Option(metavar="DIR", help="By default, the newest run under ./runs.")
    ] = None,
    precision: Annotated[
        Literal["int8", "int4", "fp16", "fp32"], Option(help="How the weights are stored.")
    ] = "int8",
    target: Annotated[
        Literal["lmtool", "sherpa-online", "sherpa-offline"],
        Option(help="What will load the file."),
    ] = "lmtool",
    token_list: Annotated[
        Path | None,
        Option(metavar="FILE", help="For sherpa-onnx: its tokens.txt, if not the run's own."),
    ] = None,
    omit: Annotated[
        list[str] | None,
        Option(metavar="pinyin|seen", help="A table of a Chinese model to leave out. Repeatable."),
    ] = None,
    assets: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also write the metadata and test vectors as plain files."),
    ] = None,
    json: Json = False,
) -> None:
    """Write a run's best weights as one ONNX file, checked against PyTorch.

    Example: lmtool export model.onnx --run runs/books
    """
    import lmtool.export

    done = lmtool.export.export(
        path,
        run=run,
        precision=precision,
        target=target,
        token_list=token_list,
        omit=omit or [],
        assets=assets,
        note=note,
    )
    if json:
        result(to_json(asdict(done)))
        return
    before, after = done.perplexity_before, done.perplexity_after
    result(
        f"Wrote {path}: {done.bytes / 1e6:.2f} MB, {precision}.\nValidation perplexity "
        f"{before:.2f} in PyTorch, {after:.2f} from the file ({after / before - 1:+.2%})."
    )
    if target == "lmtool":
        suggest("generate", path)
    else:
        note(f"Next: give sherpa-onnx --lm={path} --decoding-method=modified_beam_search")


def info(model: Model, json: Json = False) -> None:
    """Describe a model file, after checking that it is whole.

    Example: lmtool info model.onnx
    """
    from lmtool.runtime.files.model_file import ModelFile

    facts = ModelFile.open(model).describe()
    lines = (f"{name.replace('_', ' '):17}{value}" for name, value in facts.items())
    result(to_json(facts) if json else "\n".join(lines))


COMMANDS: Commands = {"export": export, "info": info}
