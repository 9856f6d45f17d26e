"""The entry point: the list of commands, and how errors reach the user."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lmtool.runtime.errors import LmtoolError

from . import bench, decoding, exporting, input_method, rescoring, scoring, training, writing
from .console import note, result, visible

# The modules that each extra of pyproject.toml brings.
EXTRAS = {
    "train": ["matplotlib", "pyarrow", "pydantic", "pypinyin", "safetensors", "torch"],
    "adapt": ["onnx"],
    "commands": ["kaldialign", "prompt_toolkit", "psutil", "rich"],
    "ibus": ["jeepney"],
    "ime": ["emoji", "filelock"],
    "jieba": ["jieba"],
    "opencc": ["opencc"],
}
TRAINING_COMMANDS = {"prepare", "train", "export"}


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Older versions of typer repeat a stray argument as it is, escape sequences and all.
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = visible(error.message)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Train LSTM language models, export them to ONNX, and run them without PyTorch.",
    epilog="Example: lmtool train book.txt && lmtool export model.onnx",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for module in training, exporting, scoring, writing, input_method, rescoring, decoding, bench:
    for name, command in module.COMMANDS.items():
        app.command(name)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        result(f"lmtool {version('lmtool')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command that `sys.argv` names."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="lmtool")
    except LmtoolError as error:
        message = str(error)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        extra = next((name for name, modules in EXTRAS.items() if missing in modules), None)
        if extra is None:
            raise
        if TRAINING_COMMANDS.intersection(sys.argv[1:2]):  # It lacks more than this one module.
            extra = "train,cpu"
        message = (
            f'This command needs {missing}. In a clone of lmtool, run: pip install ".[{extra}]"'
        )
    except FileExistsError as error:  # Only making a folder raises it.
        message = f"{error.filename} must be a folder, but is a file or a broken link."
    except OSError as error:
        message = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
        # If standard output is what failed, Python would fail on it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except MemoryError:
        message = "Out of memory."
    note(f"Error: {message}")
    sys.exit(1)
