"""Beginning a run from another run's weights, with rows for the words that the new text adds."""

import numpy as np
import torch

from lmtool.runtime.errors import InputError
from lmtool.runtime.vocabulary.alphabet import FIRST_CHARACTER, OTHER_CHARACTER
from lmtool.runtime.vocabulary.ids import FIRST_WORD

from .batches import Stream, stream_spans, windows
from .corpus.corpus import Corpus
from .corpus.settings import CorpusSettings
from .network.bands import Bands, Softmax
from .network.characters import CharacterEncoder
from .network.network import Network
from .network.settings import NetworkSettings
from .run_folder import RunFolder
from .settings import Choices

# A new word's vector starts as the mean of so many of the rarest old ones.
RARE_WORDS = 100
# The new words' biases are fitted in so many rounds, on windows from so many places in the text.
ROUNDS, PLACES, WINDOW = 3, 32, 32


def check_fits(parent: RunFolder, choices: Choices) -> None:
    """Refuse to fine-tune with other tokens, another shape or a smaller vocabulary."""
    differences = choices.differences(parent.corpus.text, parent.description.network)
    differences = [line for line in differences if "dropout" not in line]
    fixed = choices.given(CorpusSettings).keys() - {"valid", "test", "vocabulary_size"}
    differences += [f"its vocabulary cannot take {key}" for key in sorted(fixed)]
    known, asked = len(parent.corpus.vocabulary), choices.settings(CorpusSettings).vocabulary_size
    if asked and asked < known:
        differences.append(f"its vocabulary already has {known:,} tokens")
    if differences:
        raise InputError(
            f"Fine-tuning keeps the network and tokens of {parent.path}: {'; '.join(differences)}."
        )


def has_fixed_vocabulary(run: RunFolder) -> bool:
    """Return whether the vocabulary is a --token-list, which a recogniser needs as it is."""
    if run.description.fixed_vocabulary is not None:
        return run.description.fixed_vocabulary
    # A run of version 0.1 does not say, but a list nearly always has tokens that the text lacks.
    return not run.corpus.counts[FIRST_WORD:].all()


def grown_settings(parent: RunFolder, vocabulary_size: int) -> NetworkSettings:
    """Return settings under which every old word stays in its band."""
    settings, known = parent.description.network, len(parent.corpus.vocabulary)
    if vocabulary_size == known:
        return settings
    # A cut just below the old size made no band then, and must not make one now.
    used = len(settings.band_shapes(known, settings.embedding)) - 1
    bands = (*settings.bands[:used], *(cut for cut in settings.bands if cut >= known))
    return settings.model_copy(update={"bands": bands})


@torch.no_grad()
def grown_network(parent: RunFolder, corpus: Corpus) -> Network:
    """Return the parent's best network over the vocabulary of `corpus`, which extends its own.

    It gives each new word about its frequency in `corpus`, and shares the rest as before. A short
    fine-tuning could not get there by itself, since each step moves a bias very little.
    """
    old, tokens = parent.best_network(), corpus.vocabulary.tokens
    known = len(parent.corpus.vocabulary)
    if len(tokens) == known:
        return old
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        new = Network(grown_settings(parent, len(tokens)), tokens).eval()
    weights = new.state_dict()
    for name, values in old.state_dict().items():
        weights[name][: len(values)] = values
    for before, after in (old.softmax.bands, new.softmax.bands), (old.own_encoder, new.own_encoder):
        if isinstance(before, Bands) and isinstance(after, Bands):
            last = before.tables[-1]
            after.tables[len(before.tables) - 1][len(last) :] = last[-RARE_WORDS:].mean(0)
        elif isinstance(before, CharacterEncoder) and isinstance(after, CharacterEncoder):
            _copy_characters(before, after)

    features = _sample_features(new, corpus.train)
    shares = torch.from_numpy(np.maximum(corpus.counts[known:], 1) / len(corpus.train)).float()
    kept = _mean_log_probs(old.softmax, features) + (1 - shares.sum()).clamp(min=0.01).log()
    for _ in range(ROUNDS):
        _move_biases(new.softmax, features, torch.cat([kept, shares.log()]))
    new.pin()
    return new


def _copy_characters(old: CharacterEncoder, new: CharacterEncoder) -> None:
    """An alphabet is ordered by use in the vocabulary, so new words reorder it."""
    rows = {letter: row for row, letter in enumerate(old.alphabet.characters, FIRST_CHARACTER)}
    wanted = [rows.get(letter, OTHER_CHARACTER) for letter in new.alphabet.characters]
    new.table[FIRST_CHARACTER:] = old.table[wanted]


def _sample_features(network: Network, ids: Stream) -> torch.Tensor:
    """Return what the softmax reads [N, width], at places spread over the text."""
    inputs = next(windows(ids, stream_spans(ids, PLACES), WINDOW)).inputs
    return network.features(inputs, network.zero_state(inputs.shape[1]))[0].flatten(0, 1)


def _mean_log_probs(softmax: Softmax, features: torch.Tensor) -> torch.Tensor:
    """Return the logarithm [V] of each token's mean probability."""
    sums = [softmax.log_probs(rows).logsumexp(0) for rows in torch.split(features, 64)]
    return torch.stack(sums).logsumexp(0) - float(np.log(len(features)))


def _move_biases(softmax: Softmax, features: torch.Tensor, wanted: torch.Tensor) -> None:
    """One round of iterative scaling, towards the mean log-probabilities `wanted` [V]."""
    cuts = softmax.bands.edges[1:-1]
    found = _mean_log_probs(softmax, features)
    pairs = zip(wanted.tensor_split(cuts), found.tensor_split(cuts), strict=True)
    for band, (goal, now) in enumerate(pairs):
        softmax.biases[band][: len(goal)] += goal - now
        if band:
            whole = goal.logsumexp(0) - now.logsumexp(0)
            softmax.biases[band][:] -= whole
            softmax.biases[0][cuts[0] + band - 1] += whole
