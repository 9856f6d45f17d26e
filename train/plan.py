"""Choosing a network's size, its regularisation and the training's length from the corpus."""

import math
from dataclasses import dataclass

from lmtool.runtime.errors import InputError

from .corpus.corpus import Corpus
from .hardware import Hardware
from .network.settings import NetworkSettings
from .recipe import Recipe
from .settings import Choices

DEFAULT_MINUTES = 30
# (embedding, hidden), smallest first.
SMALL, BASE, *LARGER = (128, 256), (256, 512), (256, 1024), (384, 1536), (512, 2048)
LEARNING_RATES = {
    "adamw": 4e-3,
    "adam": 4e-3,
    "sgd": 10.0,
    "adagrad": 3e-2,
    "rmsprop": 1e-3,
    "adadelta": 1.0,
}
MOST_WEIGHTS = 2_000_000_000
FINE_TUNING_RATE = 0.25
LEAST_DECAY = 0.12


@dataclass(frozen=True)
class Plan:
    """Every setting of a run, and the number of passes that are expected to fit."""

    network: NetworkSettings
    recipe: Recipe
    passes: float

    def __str__(self) -> str:
        network, recipe = self.network, self.recipe
        length = f"{recipe.epochs} epochs"
        if recipe.minutes and self.passes < recipe.epochs:
            length = f"{recipe.minutes:g} minutes, perhaps {self.passes:.2g} epochs"
        elif recipe.minutes:
            length += f", in at most {recipe.minutes:g} minutes"
        inputs = f"embedding {network.embedding}"
        if network.input == "characters":
            inputs = f"{sum(network.filters)} character filters"
        if network.ngrams:
            inputs += f", {network.ngrams:,} n-gram vectors"
        return (
            f"{inputs}, {network.layers}×{network.hidden} {network.cell} cells, {network.softmax} "
            f"softmax, dropout {max(network.rate('layer'), network.rate('output')):g}; "
            f"{recipe.optimizer} at {recipe.learning_rate:g}, weight decay "
            f"{recipe.weight_decay:g}, batch {recipe.batch_size}×{recipe.window}; {length}."
        )


def make_plan(
    choices: Choices, corpus: Corpus, hardware: Hardware, inherited: NetworkSettings | None
) -> Plan:
    """Fill in what `choices` leaves open. Fine-tuning keeps the `inherited` network's shape."""
    tokens, vocabulary = len(corpus.train), len(corpus.vocabulary)
    asked = choices.settings(Recipe)
    values = _length(choices, tokens, fine_tuning=inherited is not None)
    limits = choices.settings(Recipe, values)

    def seen(network: NetworkSettings) -> float:
        """Estimate how many tokens the training will read."""
        in_time = math.inf
        if limits.minutes:
            in_time = limits.minutes * 60 * hardware.tokens_a_second(_work(network, vocabulary))
        return min(limits.epochs * tokens, in_time)

    def sized(size: tuple[int, int]) -> NetworkSettings:
        return choices.settings(NetworkSettings, shape | {"embedding": size[0], "hidden": size[1]})

    shape = _shape(corpus)
    network = inherited or sized(SMALL if tokens < 50_000 else BASE)
    is_open = not inherited and not choices.values.keys() & {"embedding", "hidden"}
    # The tokens to read for each weight. A character says less than a word does.
    least_reading = 60 if _is_han_characters(corpus) else 18
    for larger in map(sized, LARGER if is_open else ()):
        weights = _recurrent_weights(larger)
        if weights <= 3 * tokens and least_reading * weights <= seen(larger):
            network = larger

    if (weights := _recurrent_weights(network)) > MOST_WEIGHTS:
        raise InputError(
            f"These layers have {weights / 1e9:.1f} billion weights, and a model file holds "
            f"{MOST_WEIGHTS / 1e9:g} billion. Lower hidden, embedding or layers."
        )

    passes = seen(network) / tokens
    # Overfitting grows with the passes, and with the weights for each token of text.
    tables = 100 * vocabulary + network.ngrams * network.ngram_embedding
    pressure = passes * (_recurrent_weights(network) + tables) / tokens
    dropout = round(min(max(0.095 * math.log(pressure / 2.5), 0), 0.5), 2) if passes > 1.2 else 0
    rates = {"dropout": dropout}
    if network.input == "characters" and "dropout" not in choices.values:
        # Filters have few weights to overfit with, and an untied softmax has many.
        shares = {"input_dropout": 0.37, "word_dropout": 0.11, "output_dropout": 1.67}
        rates |= {name: round(min(share * dropout, 0.6), 2) for name, share in shares.items()}
    network = choices.settings(NetworkSettings, network.model_dump() | rates)

    rows = 2 ** round(math.log2(max(seen(network) ** 0.5 / 45, 4)))
    rows = min(rows, hardware.most_rows)
    if asked.batching == "stream":
        rows = 20 if tokens < 5_000_000 else 100
    rate = LEARNING_RATES[asked.optimizer] * (FINE_TUNING_RATE if inherited else 1)
    values |= {
        "batch_size": rows,
        "learning_rate": rate / (asked.window if asked.loss == "sum" else 1),
    }
    if asked.optimizer == "adamw" and not inherited:
        # AdamW forgets over 1 / (rate × decay) steps. Three epochs suits a small corpus, or an
        # eighth of a long training. With too little decay, the weights outgrow the steps.
        steps = tokens / (choices.settings(Recipe, values).batch_size * asked.window)
        decay = 1 / (max(3, passes / 8) * steps * rate)
        values["weight_decay"] = round(min(max(decay, LEAST_DECAY), 1), 3)
    return Plan(network, choices.settings(Recipe, values), passes)


def _length(choices: Choices, tokens: int, *, fine_tuning: bool) -> dict[str, object]:
    """Return the default limits: as many epochs as still help, within the default time."""
    useful = round(25 * (tokens / 100_000) ** -0.2 / (3 if fine_tuning else 1))
    if "minutes" in choices.values:
        return {"epochs": 5 * useful}
    return {} if "epochs" in choices.values else {"epochs": useful, "minutes": DEFAULT_MINUTES}


def _is_han_characters(corpus: Corpus) -> bool:
    return corpus.report.han_share > 0.5 and corpus.text.tokens != "word"


def _shape(corpus: Corpus) -> dict[str, object]:
    """Return the defaults that depend on the kind of token."""
    han = _is_han_characters(corpus)
    if not (han or corpus.text.marks_words) or len(corpus.vocabulary) > 20_000:
        return {}
    # Tokens are parts of words, and narrow bands serve the rare ones badly. But past the commonest
    # Han characters come mostly foreign words, whose bytes do more good in the table of counts.
    return {"bands": (1000, 2500, 5000), "band_divisors": (1, 2, 8) if han else (1,)}


def _recurrent_weights(network: NetworkSettings) -> int:
    gates = {"coupled": 3, "lstm": 4, "gru": 3, "rnn": 1}[network.cell]
    outputs = network.embedding if network.cell == "coupled" else network.hidden
    return network.layers * network.hidden * (gates * (network.embedding + outputs) + outputs)


def _work(network: NetworkSettings, vocabulary: int) -> int:
    """Estimate the multiplications that a token takes."""
    head = network.band_shapes(vocabulary, network.embedding)[0][0]
    return _recurrent_weights(network) + (head + 600) * network.embedding
