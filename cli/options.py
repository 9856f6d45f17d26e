"""The arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, get_args

from typer import Argument, Option

from lmtool.runtime.text import settings

Model = Annotated[Path, Argument(metavar="MODEL", help="A file from `lmtool export`.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to run; cuda:N names a GPU.")]
Threads = Annotated[int, Option(min=1, help="Threads for scoring in batches.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The text's encoding, such as gb18030.")]
Format = Annotated[
    settings.Format,
    Option(metavar="NAME", help=f"How to read a file: {', '.join(get_args(settings.Format))}."),
]
TextField = Annotated[
    str | None, Option(metavar="NAME", help="The field or column that holds the text.")
]
Private = Annotated[
    settings.Private,
    Option(help="Remove card and phone numbers, emails and keys. auto: unless pretokenized."),
]
WeightsFile = Annotated[
    Path | None, Option(metavar="FILE", help="Use the weights that --save-weights wrote.")
]
SaveWeights = Annotated[
    Path | None, Option(metavar="FILE", help="Write the weights, such as tuned ones, here.")
]
LmWeight = Annotated[float | None, Option(help="Multiplies the model's natural log-probability.")]

# What each module offers to `main`: its commands by name.
Commands = dict[str, Callable[..., None]]
