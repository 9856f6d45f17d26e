import pytest

from lmtool.train.recipe import Recipe
from lmtool.train.schedule import Metrics, Progress, Schedule


def rate(recipe, **progress):
    return Schedule(recipe, Progress(**progress)).learning_rate()


def test_the_linear_schedule_ends_at_zero_by_epochs_or_by_the_clock():
    recipe = Recipe(learning_rate=1, epochs=10, minutes=1)
    assert rate(recipe) < rate(recipe, step=100, epochs_done=3) == 1
    assert rate(recipe, step=100, epochs_done=6.5) == pytest.approx(0.5)
    assert rate(recipe, step=100, epochs_done=1, seconds=39) == pytest.approx(0.5)
    assert Schedule(recipe, Progress(seconds=60)).is_over()


def test_exponential_decay_starts_where_it_is_told_and_stops_at_its_floor():
    recipe = Recipe(learning_rate=1, schedule="exponential", decay_after=2, epochs=99)
    assert [rate(recipe, epoch=n) for n in range(5)] == [1, 1, 1, 0.97, 0.97**2]
    by_steps = recipe.model_copy(update={"decay_steps": 10, "min_learning_rate": 0.95})
    assert [rate(by_steps, step=n) for n in (11, 12, 22)] == [1, 0.97, 0.97**2]
    assert [Schedule(by_steps, Progress(step=n)).is_over() for n in (21, 22)] == [False, True]


def test_validation_never_takes_much_of_a_limited_time():
    progress = Progress(seconds=30, batch=5, validated_at=0.1, history=[Metrics(0, 0, 6, 0, 0, 9)])
    schedule = Schedule(Recipe(minutes=1), progress)
    assert schedule.wants_validation(cost=1)
    assert not schedule.wants_validation(cost=3)


def judged(perplexities, **choices):
    progress = Progress()
    schedule = Schedule(Recipe(learning_rate=1, schedule="halving", **choices), progress)
    for perplexity in perplexities:
        progress.history.append(Metrics(0, 0, 0, 0, 0, perplexity))
        yield schedule.judge(perplexity), schedule.learning_rate(), schedule.is_over()


def test_a_worse_validation_restores_halves_and_at_last_stops():
    assert list(judged([100, 110, 95, 96, 95.5], halvings=3)) == [
        (False, 1, False),
        (True, 0.5, False),
        (False, 0.5, False),
        (True, 0.25, False),
        (True, 0.125, True),
    ]


def test_too_small_an_improvement_halves_without_restoring():
    found = list(judged([100, 99.5, 98], min_improvement=1, restore=False))
    assert [outcome[:2] for outcome in found] == [(False, 1), (False, 0.5), (False, 0.5)]
