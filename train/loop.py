"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice

import torch

from lmtool.runtime.errors import RunError

from .average import Average
from .batches import Batch, Epoch
from .checkpoint import Groups, progress_from_tensor, progress_to_tensor
from .curves import draw_curves
from .evaluation import carried_perplexity, sentence_perplexity, start_state, to_perplexity
from .gradients import gradients_for
from .hardware import Hardware
from .interrupts import deferred_interrupts
from .network.network import Network
from .optimizers import make_optimizer, optimizer_tensors, restore_optimizer
from .run_folder import BEST, FIRST, LAST, RunFolder
from .schedule import Metrics, Progress, Schedule

CHECKPOINT_SECONDS = 120
# Reading the loss waits for a GPU, so there it is done only so often.
GPU_STEPS_A_READING = 20
DIVERGED_LOSS = 50  # nats a token; guessing among a million words costs 14


@dataclass(frozen=True)
class Status:
    """What a progress bar shows."""

    share_done: float
    epoch: float
    perplexity: float
    tokens_a_second: float
    seconds_left: float


class Trainer:
    """Trains a run from wherever it stands. Under torchrun, only the leader writes."""

    def __init__(
        self,
        run: RunFolder,
        hardware: Hardware,
        note: Callable[[str], None],
        watch: Callable[[Status], None],
    ) -> None:
        self._run, self._hardware, self._note, self._watch = run, hardware, note, watch
        self._recipe = recipe = run.description.recipe
        self._leads = hardware.rank == 0
        torch.manual_seed(recipe.seed)
        self.network = Network(run.description.network, run.corpus.vocabulary.tokens)
        self.progress = Progress()
        saved = self._load()
        self.network.to(hardware.device)
        self._optimizer = make_optimizer(self.network, recipe)
        self._state = self.network.zero_state(recipe.batch_size)
        if "progress" in saved:
            self.progress = progress_from_tensor(saved["progress"]["json"])
            self._state = saved["carried"]["state"].to(hardware.device)
            restore_optimizer(self._optimizer, saved.get("optimizer", {}))
        self._average = Average(self.network, saved.get("average", {}))
        self._schedule = Schedule(recipe, self.progress)
        self._gradients = gradients_for(self.network, recipe, hardware)
        # What has not yet been read from the device, and running averages of what has.
        self._loss, self._tokens = self._state.new_zeros(()), 0
        self._recent = [0.0, 0.0, 0.0]  # loss, tokens, seconds
        self._read_at = 0.0

    def train(self, after_step: Callable[[], None]) -> None:
        """Train to the end of the schedule. Ctrl-C saves, then raises KeyboardInterrupt."""
        progress, schedule = self.progress, self._schedule
        on_gpu = self._hardware.device.type == "cuda"
        steps_a_reading = GPU_STEPS_A_READING if on_gpu else 1
        # Otherwise the clock must decide nothing, so that a run can be repeated exactly.
        counts_cost = on_gpu or self._recipe.minutes is not None
        began = time.monotonic() - progress.seconds
        saved_at = self._read_at = progress.seconds
        batches, validation_seconds = self._batches(), 0.0
        with deferred_interrupts() as interrupt:
            while not progress.finished:
                rate = schedule.learning_rate()
                self._update(next(batches), rate)
                after_step()
                if schedule.wants_average():
                    self._average.add()
                # All processes follow the leader's clock, so that they decide alike.
                told = self._hardware.gather((time.monotonic() - began, interrupt.is_set()))
                progress.seconds, stopping = told[0][0], any(asked for _, asked in told)

                validating = schedule.is_over() or schedule.wants_validation(validation_seconds)
                saving = validating or stopping or progress.seconds - saved_at > CHECKPOINT_SECONDS
                if saving or progress.step % steps_a_reading == 0:
                    self._read_loss()
                if validating:
                    self._validate(rate)
                    progress.finished = schedule.is_over()
                if saving:
                    self._save(draw=stopping or progress.finished or progress.seconds > 60)
                    saved_at = progress.seconds
                if validating and counts_cost:
                    spent = time.monotonic() - began - progress.seconds
                    validation_seconds = self._hardware.gather(spent)[0]
                if stopping and not progress.finished:
                    self._note(f'Saved. Go on with: lmtool train --resume --run "{self._run.path}"')
                    raise KeyboardInterrupt

    def _load(self) -> Groups:
        run = self._run
        if run.has(LAST) or run.has(FIRST):
            return run.load(LAST if run.has(LAST) else FIRST, self.network)
        self.network.initialize(run.corpus.train, run.corpus.counts)
        return {}

    def _batches(self) -> Iterator[Batch]:
        """Yield the batches that are left, counting each as done."""
        progress = self.progress
        for number in count(progress.epoch):
            epoch = Epoch(self._run.corpus.train, self._recipe, number)
            for batch in islice(epoch, progress.batch, None):
                progress.step += 1
                progress.epochs_done = number + (progress.batch + 1) / len(epoch)
                ended, progress.batch = divmod(progress.batch + 1, len(epoch))
                progress.epoch = number + ended
                yield batch

    def _update(self, batch: Batch, rate: float) -> None:
        recipe, hardware = self._recipe, self._hardware
        # Seeded by the step, dropout needs no generator in the checkpoint.
        hardware.generator.manual_seed(hash((recipe.seed, self.progress.step, hardware.rank)))
        own = batch.share(hardware.rank, hardware.processes)
        rows = slice(hardware.rank, batch.inputs.shape[1], hardware.processes)
        state = self.network.zero_state(own.inputs.shape[1])
        if not batch.fresh:
            state[: len(self._state[rows])] = self._state[rows]
        divisor = batch.tokens if recipe.loss == "mean" else batch.inputs.shape[1]
        loss, state = self._gradients(own, state, hardware.processes / divisor)
        self._state[rows] = state[: len(self._state[rows])]

        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._optimizer.step()
        self.network.pin()
        self._loss += loss
        self._tokens += batch.tokens

    def _read_loss(self) -> None:
        progress = self.progress
        loss, tokens = sum(self._hardware.gather(self._loss.item())), self._tokens
        self._check_sound(loss / tokens < DIVERGED_LOSS)
        self._loss.zero_()
        self._tokens = 0
        progress.loss += loss
        progress.tokens += tokens

        news = loss, tokens, progress.seconds - self._read_at
        self._recent = [0.95 * old + new for old, new in zip(self._recent, news, strict=True)]
        self._read_at = progress.seconds
        loss, weight, seconds = self._recent
        share = self._schedule.share_done()
        left = progress.seconds * (1 - share) / share
        speed = weight / max(seconds, 1e-9)
        self._watch(Status(share, progress.epochs_done, to_perplexity(loss, weight), speed, left))

    def _check_sound(self, sound: bool) -> None:
        if not sound:
            kept = " The last good checkpoint stays." if self._run.has(LAST) else ""
            raise RunError(
                f"Training diverged at step {self.progress.step}.{kept} Start a new run with a "
                f"lower rate, such as --set learning_rate={self._recipe.learning_rate / 10:g}."
            )

    def _validate(self, rate: float) -> None:
        progress = self.progress
        perplexity = self._keep_if_best(progress.best or math.inf)
        if self._schedule.is_over() and self._average.tensors:
            self._average.adopt()
            averaged = self._keep_if_best(min(perplexity, progress.best or math.inf))
            perplexity = min(perplexity, averaged)
        training = to_perplexity(progress.loss, progress.tokens)
        progress.loss, progress.tokens = 0.0, 0
        progress.history.append(
            Metrics(
                progress.step, progress.epochs_done, progress.seconds, rate, training, perplexity
            )
        )
        self._note(
            f"Epoch {progress.epochs_done:.1f}: perplexity {training:.1f} in training, "
            f"{perplexity:.1f} in validation."
        )
        if self._schedule.judge(perplexity):
            self._hardware.gather(None)  # Wait for the leader's file.
            self._run.load(BEST, self.network)

    def _keep_if_best(self, best: float) -> float:
        """Return the validation perplexity, and save the weights if it is below `best`."""
        valid = self._run.corpus.valid
        measure = carried_perplexity if self._recipe.batching == "stream" else sentence_perplexity
        with self._hardware.arithmetic(self._recipe.mixed_precision):
            own = measure(self.network, valid, start_state(self.network, self._recipe, valid))
        perplexity = self._hardware.gather(own)[0]
        self._check_sound(perplexity < to_perplexity(DIVERGED_LOSS, 1))
        if self._leads and perplexity < best:
            self._run.save(BEST, self.network)
        return perplexity

    def _save(self, *, draw: bool) -> None:
        self._check_sound(all(weight.isfinite().all() for weight in self.network.parameters()))
        state, processes = self._state.cpu().clone(), self._hardware.processes
        for rank, rows in enumerate(self._hardware.gather(state)):
            state[rank::processes] = rows[rank::processes]
        if not self._leads:
            return
        self._run.save(
            LAST,
            self.network,
            optimizer=optimizer_tensors(self._optimizer),
            average=self._average.tensors,
            carried={"state": state},
            progress={"json": progress_to_tensor(self.progress)},
        )
        self._run.save_metrics(self.progress)
        if draw and self.progress.history:
            self._run.write("curves.png", draw_curves(self.progress.history))
