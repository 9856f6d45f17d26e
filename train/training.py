"""`train`: from text files to a finished run folder."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from lmtool.runtime.errors import DeviceError, InputError, RunError
from lmtool.runtime.text.settings import ReadingSettings, TextSettings

from .corpus.build import build_corpus
from .corpus.settings import CorpusSettings
from .counts.mixing import Sample, thinned
from .counts.stored import INHERITED, RunCounts, Trial, count_run, default_size, inherit_counts
from .evaluation import carried_perplexity, start_state, to_perplexity, token_log_probs
from .fine_tuning import check_fits, grown_network, grown_settings, has_fixed_vocabulary
from .hardware import Hardware, open_hardware
from .loop import Status, Trainer
from .plan import make_plan
from .recipe import Recipe
from .run_folder import BEST, FIRST, LOCK, Description, RunFolder
from .settings import Choices, Location, Values, as_paths
from .threads import yielding_threads

Note = Callable[[str], None]
StageProgress = Callable[[str, float], None]


@dataclass(frozen=True)
class TrainingResult:
    """The run folder, and the perplexities of its best weights and of its table of counts."""

    run: Path
    valid_perplexity: float
    test_perplexity: float  # each sentence by itself, as `lmtool eval` scores
    test_perplexity_stream: float  # with the state carried
    # Each sentence by itself, if the model has a table: that alone, and mixed with the network.
    test_perplexity_table: float | None = None
    test_perplexity_both: float | None = None


def _ignore(*news: object) -> None:
    pass


def train(
    corpus: Sequence[Location] | Location = (),
    *,
    run: Location | None = None,
    settings: Values | None = None,
    preset: str | None = None,
    config: Location | None = None,
    purpose: str | None = None,
    resume: bool = False,
    from_run: Location | None = None,
    device: str = "auto",
    note: Note = _ignore,
    progress: StageProgress = _ignore,
    watch: Callable[[Status], None] = _ignore,
) -> TrainingResult:
    """Train a model, as `lmtool train` does.

    Args:
        corpus: Text files or folders. With none, the built-in corpus is used.
        run: The run folder. By default a new one under ./runs, or to resume, the newest there.
        settings: Any keys of docs/training.md, such as {"epochs": 6, "hidden": 1024}.
        preset: The name of a set of settings.
        config: A TOML file of settings.
        purpose: "asr" prepares the text as a speech recogniser writes it.
        resume: Go on with `run` from its last checkpoint.
        from_run: Fine-tune that run's best weights. The new text's words join its vocabulary.
        device: "auto", "cpu", "cuda" or "cuda:N".
        note: Receives each message for the user.
        progress: Receives the name of a long stage outside the loop, and its share that is done.
        watch: Receives the status every few steps.
    """
    if resume and from_run is not None:
        raise InputError("--from begins a new run. To go on with one, give --resume alone.")
    sources = as_paths(corpus)
    choices = Choices.gather(settings, preset=preset, config=config, purpose=purpose)
    with open_hardware(device) as hardware, ExitStack() as held:
        path = None
        if hardware.rank:
            note = progress = watch = _ignore
        elif resume:
            folder = RunFolder.find(_path(run))
            held.enter_context(folder.locked())
            _check_unchanged(folder, sources, choices)
            note(f"Resuming {folder.path}.")
            path = folder.path
        else:
            parent = None if from_run is None else RunFolder.find(Path(from_run))
            path = _begin(_path(run), sources, choices, parent, hardware, held, note, progress)
        if path:
            # First, so that a training that is cut short has its table too.
            count_run(RunFolder(path), progress)
        folder = RunFolder.find(hardware.gather(path)[0])
        # Optimiser averages of unused rows decay into denormals, which slow some processors.
        # numpy 1 warns if it first looks at its own float types while they are flushed.
        np.finfo(np.float32), np.finfo(np.float64)
        torch.set_flush_denormal(True)
        held.callback(torch.set_flush_denormal, False)
        adjust_threads = held.enter_context(yielding_threads())
        try:
            trainer = Trainer(folder, hardware, note, watch)
            note(f"Training {trainer.network.size / 1e6:.1f}M parameters on {hardware}.")
            trainer.train(adjust_threads)
        except torch.OutOfMemoryError as error:
            raise DeviceError(
                "The GPU is out of memory. Start a new run with a lower --set batch_size."
            ) from error
        hardware.gather(None)  # Wait for the leader's files.
        return _finish(folder, trainer, note)


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location)


def _begin(
    path: Path | None,
    sources: list[Path],
    choices: Choices,
    parent: RunFolder | None,
    hardware: Hardware,
    held: ExitStack,
    note: Note,
    progress: StageProgress,
) -> Path:
    """Make the run folder, and leave nothing behind if that fails."""
    if parent:
        check_fits(parent, choices)
    folder = RunFolder.new() if path is None else RunFolder(path)
    is_ours = path is None or not path.exists()
    if not is_ours and not folder.has(LOCK):
        folder.check_unused()  # Before the lock puts a file among someone else's.
    held.enter_context(folder.locked())
    folder.check_unused()
    for leftover in FIRST, INHERITED:
        (folder.path / leftover).unlink(missing_ok=True)
    try:
        _fill(folder, sources, choices, parent, hardware, note, progress)
    except BaseException:
        held.close()
        shutil.rmtree(folder.path if is_ours else folder.corpus_path, ignore_errors=True)
        raise
    return folder.path


def _fill(
    folder: RunFolder,
    sources: list[Path],
    choices: Choices,
    parent: RunFolder | None,
    hardware: Hardware,
    note: Note,
    progress: StageProgress,
) -> None:
    progress("reading the text", 0)
    reading = parent.corpus.reading.for_new_text().to_json() if parent else None
    options = choices.settings(CorpusSettings)
    is_fixed = has_fixed_vocabulary(parent) if parent else options.token_list is not None
    if parent and is_fixed and not options.vocabulary_size:
        options = replace(options, vocabulary_size=len(parent.corpus.vocabulary))
        note(f"The vocabulary of {parent.path} is a fixed list. --vocabulary-size lets it grow.")
    corpus = build_corpus(
        sources,
        folder.corpus_path,
        text=parent.corpus.text if parent else choices.settings(TextSettings),
        reading=choices.settings(ReadingSettings, reading),
        settings=options,
        seed=choices.settings(Recipe).seed,
        vocabulary=parent.corpus.vocabulary if parent else None,
        note=note,
        progress=progress,
    )
    for line in corpus.report.lines():
        note(line)
    inherited = grown_settings(parent, len(corpus.vocabulary)) if parent else None
    plan = make_plan(choices, corpus, hardware, inherited)
    if parent and inherited:
        if added := len(corpus.vocabulary) - len(parent.corpus.vocabulary):
            is_fixed = False
            note(f"{added:,} tokens of this text join the vocabulary of {parent.path}.")
        # The parent's own `bands` may have been given, and must not undo `grown_settings`.
        plan = replace(plan, network=plan.network.model_copy(update={"bands": inherited.bands}))
        if plan.recipe.counts != "no":
            inherit_counts(parent, folder)
        folder.save(FIRST, grown_network(parent, corpus))
    folder.describe(
        Description(network=plan.network, recipe=plan.recipe, fixed_vocabulary=is_fixed)
    )
    note(f"Plan: {plan}")
    note(f"Run folder: {folder.path}")


def _check_unchanged(folder: RunFolder, sources: list[Path], choices: Choices) -> None:
    """Refuse to resume with other text or other settings."""
    description, corpus = folder.description, folder.corpus
    differences = [f"{path} has changed or is gone" for path in corpus.changed_sources()]
    options = choices.settings(CorpusSettings)
    known = [Path(path).resolve() for path in corpus.sources]
    differences += [
        f"{source} was not in its corpus"
        for source in [*sources, options.valid, options.test]
        if source and not any(path.is_relative_to(source.resolve()) for path in known)
    ]
    if (options.vocabulary_size or len(corpus.vocabulary)) < len(corpus.vocabulary):
        differences.append(f"its vocabulary has {len(corpus.vocabulary):,} tokens")
    stored: tuple[object, ...] = (
        corpus.text,
        corpus.reading,
        description.network,
        description.recipe,
    )
    if differences := differences + choices.differences(*stored):
        raise RunError(
            f"Cannot resume {folder.path}: {'; '.join(differences)}. Undo that, or train on from "
            f"its weights with --from {folder.path}."
        )


def _finish(folder: RunFolder, trainer: Trainer, note: Note) -> TrainingResult:
    network, corpus, progress = trainer.network, folder.corpus, trainer.progress
    folder.load(BEST, network)
    start = start_state(network, folder.description.recipe, corpus.valid)
    assert progress.best is not None
    test = Sample(corpus.test, token_log_probs(network, corpus.test, start))
    result = TrainingResult(
        folder.path,
        progress.best,
        to_perplexity(-test.log_probs.sum(dtype=np.float64).item(), len(test.ids)),
        carried_perplexity(network, corpus.test, start),
    )
    if not (counts := RunCounts(folder)):
        return result
    # The tables that a default export has, where a weight takes about a byte.
    tables, valid = counts.tables(default_size(network.size) - network.size), thinned(corpus.valid)
    trial = Trial(tables, Sample(valid, token_log_probs(network, valid, start)))
    alone, counted, both = trial.perplexities(test)
    tokens = len(corpus.train)
    note(
        f"Network: read {progress.epochs_done * tokens:,.0f} tokens, {progress.epochs_done:.2g} "
        f"times the text; test perplexity {alone:.2f}."
    )
    note(
        f"Table: read all {tokens:,} tokens{' and the earlier texts' * folder.has(INHERITED)}, "
        f"and keeps {trial.entries:,} n-grams; "
        f"test perplexity {counted:.2f}."
    )
    if not trial.is_kept(folder):
        note(
            f"Both: {both:.2f}. The table hardly helps on validation text, so export leaves it out."
        )
        return result
    note(f"Both: test perplexity {both:.2f}.")
    return replace(result, test_perplexity_table=counted, test_perplexity_both=both)
