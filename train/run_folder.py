"""The run folder: its description, its corpus and its checkpoints. docs/training.md lists it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError, safe_open
from torch import Tensor

from lmtool.runtime.errors import RunError
from lmtool.runtime.files.atomic import remove_leftovers, write_atomically

from .checkpoint import Groups, pack, progress_from_tensor, unpack
from .corpus.corpus import Corpus
from .network.network import Network
from .network.settings import NetworkSettings
from .recipe import Recipe
from .schedule import Progress, Schedule

FORMAT_VERSION = 2
RUNS = Path("runs")
DESCRIPTION, LOCK = "run.json", ".lock"
BEST, LAST, FIRST = "best.safetensors", "last.safetensors", "first.safetensors"
# A run holds the whole training text, so it is its owner's alone.
FOLDER_MODE, FILE_MODE = 0o700, 0o600


class Description(BaseModel):
    """The contents of run.json."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    network: NetworkSettings
    recipe: Recipe
    fixed_vocabulary: bool | None = None  # whether it came from a --token-list


class RunFolder:
    """One training run on disk. Every file in it is replaced atomically."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.corpus_path = path / "corpus"

    @classmethod
    def new(cls) -> Self:
        """Make a folder under ./runs that is named for the time."""
        stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
        RUNS.mkdir(exist_ok=True)
        for attempt in count(1):
            path = RUNS / (stamp if attempt == 1 else f"{stamp}-{attempt}")
            try:
                path.mkdir(FOLDER_MODE)
            except FileExistsError:
                continue
            break
        return cls(path)

    @classmethod
    def find(cls, path: Path | None) -> Self:
        """Return the run at `path`, or the one under ./runs that was begun last."""
        if path is None:
            found = max(
                RUNS.glob(f"*/{DESCRIPTION}"), key=lambda f: f.stat().st_mtime_ns, default=None
            )
            if found is None:
                raise RunError("There is no run under ./runs. Name one with --run, or train one.")
            path = found.parent
        if path.is_file():
            example = path.parent if (path.parent / DESCRIPTION).is_file() else RUNS / "NAME"
            raise RunError(
                f"{path} is a file, but this needs the run folder that `lmtool train` wrote, such "
                f"as {example}. To teach a model file new text without it, use `lmtool adapt`."
            )
        if not (path / DESCRIPTION).is_file():
            raise RunError(
                f"{path} has no {DESCRIPTION}, so no training has begun there. "
                f"`lmtool train CORPUS --run {path}` begins one."
            )
        return cls(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainings out. The lock goes with the process, however that ends."""
        self.path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        _make_private(self.path)
        lock = FileLock(self.path / LOCK, blocking=False, mode=FILE_MODE)
        try:
            lock.acquire()
        except Timeout:
            raise RunError(f"Another training is using {self.path}. Give another --run.") from None
        try:
            remove_leftovers(self.path)
            yield
        finally:
            lock.release()

    def check_unused(self) -> None:
        """Refuse a folder that holds a run or other files."""
        if not self.path.is_dir():
            raise RunError(f"{self.path} is a file. Give --run a new folder.")
        if (self.path / DESCRIPTION).exists():
            raise RunError(f"{self.path} already holds a run. Add --resume, or give another --run.")
        # A training that was killed while it read its corpus leaves these, and may begin again.
        leftovers = {LOCK, self.corpus_path.name, FIRST} if self.has(LOCK) else set()
        if {entry.name for entry in self.path.iterdir()} - leftovers:
            raise RunError(f"{self.path} is not empty. Give --run a new folder.")

    def describe(self, description: Description) -> None:
        """Write run.json, which makes the folder a run."""
        for path in self.corpus_path, *self.corpus_path.iterdir():
            _make_private(path)
        self.write(DESCRIPTION, description.model_dump_json(indent=2).encode())

    def write(self, name: str, data: bytes) -> None:
        """Replace one of the run's files."""
        write_atomically(self.path / name, data, mode=FILE_MODE)

    @cached_property
    def description(self) -> Description:
        """The settings that the run was begun with."""
        with self._reading(DESCRIPTION) as path:
            data = json.loads(path.read_bytes())
            if data["format_version"] > FORMAT_VERSION:
                raise RunError(
                    f"{self.path} has format version {data['format_version']}, newer than the "
                    f"{FORMAT_VERSION} that this lmtool reads. Upgrade lmtool."
                )
            return Description.model_validate(data)

    @cached_property
    def corpus(self) -> Corpus:
        """The run's own copy of its text, as ids."""
        return Corpus.open(self.corpus_path)

    def has(self, name: str) -> bool:
        """Return whether the checkpoint `name` has been written."""
        return (self.path / name).is_file()

    def unfinished(self) -> str | None:
        """Return what to tell the user if the training has not reached its end, or else None."""
        try:
            with safe_open(self.path / LAST, "pt") as file:  # Reads this one tensor alone.
                progress = progress_from_tensor(file.get_tensor("progress/json"))
        except (OSError, ValueError, SafetensorError):
            return f"{self.path} may be unfinished: its {LAST} is missing or damaged."
        if progress.finished:
            return None
        share = min(Schedule(self.description.recipe, progress).share_done(), 0.99)
        return (
            f"{self.path} is unfinished: {share:.0%} of its training is done. "
            f'Go on with: lmtool train --resume --run "{self.path}"'
        )

    def best_network(self) -> Network:
        """Return the network with the best weights, or the last if none is validated yet."""
        network = Network(self.description.network, self.corpus.vocabulary.tokens)
        if not self.has(BEST) and not self.has(LAST):
            raise RunError(
                f"{self.path} has no checkpoint yet. Go on with `lmtool train --resume`."
            )
        self.load(BEST if self.has(BEST) else LAST, network)
        return network.eval()

    def save(self, name: str, network: Network, **groups: Mapping[str, Tensor]) -> None:
        """Write a checkpoint of the weights and any other groups of tensors."""
        self.write(name, pack({"network": network.state_dict(), **groups}))

    def load(self, name: str, network: Network) -> Groups:
        """Put a checkpoint's weights into `network`, and return all of its groups."""
        with self._reading(name) as path:
            groups = unpack(path.read_bytes())
            network.load_state_dict(groups["network"])
        return groups

    def save_metrics(self, progress: Progress) -> None:
        """Write metrics.jsonl."""
        lines = "".join(json.dumps(asdict(metrics)) + "\n" for metrics in progress.history)
        self.write("metrics.jsonl", lines.encode())

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            cause = " ".join(str(error).split())[:200]
            raise RunError(
                f"{self.path / name} is damaged ({cause}). Restore or retrain it."
            ) from None


def _make_private(path: Path) -> None:
    # A memory stick's file system has no modes, and a mounted folder may be someone else's.
    with suppress(OSError):
        path.chmod(path.stat().st_mode & FOLDER_MODE)
