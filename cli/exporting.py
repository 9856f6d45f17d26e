"""`lmtool export`, `lmtool adapt` and `lmtool info`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lmtool.runtime.errors import InputError

from .console import note, result, suggest, to_json
from .options import Commands, Encoding, Format, Json, Model, Private


def export(
    path: Annotated[Path, Argument(metavar="MODEL", help="The file to write.")],
    run: Annotated[
        Path | None, Option(metavar="DIR", help="By default, the newest run under ./runs.")
    ] = None,
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="For --target portable: a model file, in place of a run."),
    ] = None,
    precision: Annotated[
        Literal["int8", "int4", "fp16", "fp32"] | None,
        Option(help="How the weights are stored. By default int8, or int4 if that suits --size."),
    ] = None,
    size: Annotated[
        float | None,
        Option(metavar="MB", help="The most that the file may take. By default, 16 as a rule."),
    ] = None,
    target: Annotated[
        Literal["lmtool", "portable", "sherpa-online", "sherpa-offline"],
        Option(help="What will load the file."),
    ] = "lmtool",
    token_list: Annotated[
        Path | None,
        Option(metavar="FILE", help="For sherpa-onnx: its tokens.txt, if not the run's own."),
    ] = None,
    omit: Annotated[
        list[str] | None,
        Option(metavar="pinyin", help="Leave the tables for pinyin input out of a Chinese model."),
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

    if model:
        if target != "portable" or any((run, precision, size, token_list, omit)):
            raise InputError("--model needs --target portable, and takes only --assets besides.")
        written = lmtool.export.make_portable(model, path, assets=assets).stat().st_size
        facts = to_json({"path": path, "bytes": written})
        result(facts if json else f"Wrote {path}: {written / 1e6:.2f} MB.")
        note(_beside(path))
        return
    done = lmtool.export.export(
        path,
        run=run,
        precision=precision,
        size=size,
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
        f"Wrote {path}: {done.bytes / 1e6:.2f} MB, {done.precision}.\nValidation perplexity "
        f"{before:.2f} in PyTorch, {after:.2f} from the file ({after / before - 1:+.2%})."
    )
    if done.counted_ngrams:
        result(
            f"With {done.counted_ngrams:,} n-grams beside the network: "
            f"{done.perplexity_with_counts:.2f}."
        )
        note(
            f"The table fits {'' if size else 'a model file of the default '}"
            f"--size {done.size_limit:g}."
        )
    if target == "lmtool":
        suggest("generate", path)
    elif target == "portable":
        note(_beside(path))
    else:
        note(f"Next: give sherpa-onnx --lm={path} --decoding-method=modified_beam_search")


def _beside(graph: Path) -> str:
    return f"Its tokens are in {graph.with_suffix('.tokens.txt')}. Next: see docs/embedding.md"


def adapt(
    model: Model,
    texts: Annotated[
        list[Path], Argument(metavar="TEXT...", help="Files or folders of text, or an ARPA file.")
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    weight: Annotated[
        float | None,
        Option(metavar="SHARE", help="The text's share of the probability. By default, fitted."),
    ] = None,
    encoding: Encoding = "utf-8",
    format: Format = "auto",
    private: Private = "auto",
    json: Json = False,
) -> None:
    """Teach a model the words and phrases of one domain, in seconds and without PyTorch.

    Example: lmtool adapt model.onnx orders.txt --out orders.onnx
    """
    import lmtool.export

    done = lmtool.export.adapt(
        model,
        texts,
        out,
        weight=weight,
        encoding=encoding,
        format=format,
        private=private,
        note=note,
    )
    if json:
        result(to_json(asdict(done)))
        return
    result(
        f"Wrote {out}: {done.bytes / 1e6:.2f} MB, with {done.new_words:,} new words and "
        f"{done.counted_ngrams:,} n-grams."
    )
    if done.perplexity_before:
        result(
            f"Perplexity of held-out lines: {done.perplexity_before:.2f} before, "
            f"{done.perplexity_after:.2f} after."
        )
    suggest("generate", out)


def info(model: Model, json: Json = False) -> None:
    """Describe a model file, after checking that it is whole.

    Example: lmtool info model.onnx
    """
    from lmtool.runtime.files.model_file import ModelFile

    facts = ModelFile.open(model).describe()
    lines = (f"{name.replace('_', ' '):20}{value}" for name, value in facts.items())
    result(to_json(facts) if json else "\n".join(lines))


COMMANDS: Commands = {"export": export, "adapt": adapt, "info": info}
