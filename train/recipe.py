"""How a network is trained: batches, the optimiser and the schedule."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt


class Recipe(BaseModel):
    """The settings of the training loop. Training ends at `epochs` or `minutes`, if sooner."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: PositiveInt = 1
    minutes: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 1
    mixed_precision: bool = True
    counts: Literal["auto", "yes", "no"] = "auto"  # a table of n-gram counts beside the network

    batching: Literal["segments", "stream", "sentences"] = "segments"
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 64
    window: Annotated[int, Field(ge=1, le=4096)] = 35
    segment_windows: PositiveInt = 8

    optimizer: Literal["adamw", "adam", "sgd", "adagrad", "rmsprop", "adadelta"] = "adamw"
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat = 0.5
    loss: Literal["mean", "sum"] = "mean"

    schedule: Literal["linear", "exponential", "halving"] = "linear"
    decay: Annotated[float, Field(gt=0, le=1)] = 0.97
    decay_steps: PositiveInt | None = None
    decay_after: Annotated[int, Field(ge=0)] = 0
    min_learning_rate: NonNegativeFloat = 0.0
    min_improvement: NonNegativeFloat = 0.0
    restore: bool = True
    halvings: PositiveInt = 6
