"""What a network is made of."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Size = Annotated[int, Field(ge=1, le=16384)]
Rate = Annotated[float, Field(ge=0, lt=1)]


class NetworkSettings(BaseModel):
    """The shape, regularisation and initialisation of a network."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    input: Literal["embedding", "characters"] = "embedding"
    embedding: Size = 256
    character_embedding: Size = 15
    filters: Annotated[tuple[Size, ...], Field(min_length=1)] = (25, 50, 75, 100, 125, 150)
    highways: Annotated[int, Field(ge=0, le=8)] = 0
    ngrams: Annotated[int, Field(ge=0, le=1 << 24)] = 0
    ngram_embedding: Size = 64

    cell: Literal["coupled", "lstm", "gru", "rnn"] = "coupled"
    hidden: Size = 512
    layers: Annotated[int, Field(ge=1, le=64)] = 1

    softmax: Literal["adaptive", "full"] = "adaptive"
    tied: bool = True
    bands: tuple[Annotated[int, Field(ge=4)], ...] = (1000, 3000, 8000, 18000, 40000, 90000)
    band_divisors: Annotated[tuple[Size, ...], Field(min_length=1)] = (2, 2, 4)

    dropout: Rate = 0.0
    input_dropout: Rate | None = None
    layer_dropout: Rate | None = None
    output_dropout: Rate | None = None
    weight_dropout: Rate | None = None
    word_dropout: Rate | None = None
    locked_dropout: bool = True

    init: Literal["auto", "xavier", "uniform", "normal"] = "auto"
    init_scale: Annotated[float, Field(gt=0)] = 0.05

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tied and self.input == "characters":
            raise ValueError("input=characters has no word table to tie: set tied=false")
        if any(low >= high for low, high in pairwise(self.bands)):
            raise ValueError(f"bands must rise, but are {list(self.bands)}")
        return self

    def rate(self, place: Literal["input", "layer", "output", "weight", "word"]) -> float:
        """Return the dropout rate at `place`: its own setting, or its share of `dropout`."""
        own: float | None = getattr(self, f"{place}_dropout")
        return self.dropout * {"weight": 0.7, "word": 0.25}.get(place, 1) if own is None else own

    def band_shapes(self, vocabulary_size: int, width: int) -> list[tuple[int, int]]:
        """Return each softmax band's number of tokens and width. The first is `width` wide."""
        # A band with only a few tokens would cost a call and save nothing.
        cuts = [cut for cut in self.bands if cut * 1.3 < vocabulary_size]
        edges = [0, *(cuts if self.softmax == "adaptive" else []), vocabulary_size]
        divisors = [1, *self.band_divisors] + [self.band_divisors[-1]] * len(cuts)
        return [
            (high - low, max(width // divisor, min(width, 32)))
            for (low, high), divisor in zip(pairwise(edges), divisors, strict=False)
        ]
