"""The picture of a run's training and validation perplexity."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from .schedule import Metrics


def draw_curves(history: Sequence[Metrics]) -> bytes:
    """Return the curves as a PNG file."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    epochs = [metrics.epoch for metrics in history]
    axes.plot(epochs, [m.train_perplexity for m in history], ".-", label="training, with dropout")
    axes.plot(epochs, [m.valid_perplexity for m in history], ".-", label="validation")
    axes.set(xlabel="epoch", ylabel="perplexity", yscale="log")
    axes.yaxis.set_major_formatter(LogFormatter())
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()
