"""How far training has come, and what its schedule makes of that."""

from dataclasses import dataclass, field

from .recipe import Recipe

WARM_UP_STEPS = 30
DECAYING_SHARE = 0.7
AVERAGED_SHARE, STEPS_AN_AVERAGE = 0.3, 10
TRAINING_PER_VALIDATION = 15  # in time


@dataclass(frozen=True)
class Metrics:
    """One validation: a line of metrics.jsonl."""

    step: int
    epoch: float
    seconds: float
    learning_rate: float
    train_perplexity: float
    valid_perplexity: float


@dataclass
class Progress:
    """Everything but tensors that a resumed run needs."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # batches done in this epoch
    epochs_done: float = 0.0
    seconds: float = 0.0
    loss: float = 0.0  # summed since the last validation
    tokens: int = 0  # in that sum
    validated_at: float = 0.0  # the share of the schedule that was done then
    halvings: int = 0
    to_beat: float | None = None  # the perplexity that the halving schedule compares with
    finished: bool = False
    history: list[Metrics] = field(default_factory=list)

    @property
    def best(self) -> float | None:
        """The lowest validation perplexity so far."""
        return min((metrics.valid_perplexity for metrics in self.history), default=None)


class Schedule:
    """The learning rate, when to validate, and when to stop."""

    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        self._recipe, self._progress = recipe, progress

    def share_done(self) -> float:
        """Return how much of the training is done, by epochs or by the clock, if further."""
        recipe, progress = self._recipe, self._progress
        by_clock = progress.seconds / (recipe.minutes * 60) if recipe.minutes else 0
        return min(max(progress.epochs_done / recipe.epochs, by_clock), 1)

    def learning_rate(self) -> float:
        """Return the rate for the next step."""
        recipe, progress = self._recipe, self._progress
        if recipe.schedule == "halving":
            return recipe.learning_rate * 0.5**progress.halvings
        if recipe.schedule == "exponential":
            count = progress.step if recipe.decay_steps else progress.epoch
            decays = max(count - recipe.decay_after, 0) // (recipe.decay_steps or 1)
            return recipe.learning_rate * recipe.decay**decays
        falling = (1 - self.share_done()) / DECAYING_SHARE
        return recipe.learning_rate * min((progress.step + 1) / WARM_UP_STEPS, 1, falling)

    def wants_average(self) -> bool:
        """Return whether the present weights count in the linear schedule's average."""
        is_due = self._recipe.schedule == "linear" and self._progress.step % STEPS_AN_AVERAGE == 0
        return is_due and self.share_done() > 1 - AVERAGED_SHARE

    def wants_validation(self, cost: float) -> bool:
        """The classic schedules validate each epoch; the linear one, up to 50 times in all.

        `cost` is the seconds that the last validation and its checkpoint took, if they count.
        """
        epoch_ended = self._progress.batch == 0
        if self._recipe.schedule != "linear":
            return epoch_ended
        if self._progress.history:
            trained = self._progress.seconds - self._progress.history[-1].seconds
            if trained < TRAINING_PER_VALIDATION * cost:
                return False
        since = self.share_done() - self._progress.validated_at
        return since >= (0.02 if epoch_ended else 0.1 if self._passes() < 5 else 0.21)

    def judge(self, perplexity: float) -> bool:
        """Take a validation's result, and return whether to go back to the best weights."""
        recipe, progress = self._recipe, self._progress
        progress.validated_at = self.share_done()
        if recipe.schedule != "halving":
            return False
        previous = progress.to_beat
        stalled = previous is not None and perplexity > previous - recipe.min_improvement
        progress.halvings += stalled
        progress.to_beat = progress.best if recipe.restore else perplexity
        return stalled and recipe.restore

    def is_over(self) -> bool:
        """Return whether the time or the epochs are spent, or a classic schedule stops early."""
        recipe = self._recipe
        if recipe.schedule != "linear" and self.learning_rate() < recipe.min_learning_rate:
            return True
        return self.share_done() >= 1 or self._progress.halvings >= recipe.halvings

    def _passes(self) -> float:
        return self._progress.epochs_done / self.share_done()
