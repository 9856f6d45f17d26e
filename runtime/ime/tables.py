"""What pinyin input derives from a model file, once for all the inputs that share the model."""

from weakref import WeakKeyDictionary

from ..errors import ModelError
from ..model import LanguageModel
from .characters import character_model, han_tokens
from .lexicon import Lexicon
from .pairs import Pairs
from .readings import Readings
from .weights import Weights


class Tables:
    def __init__(self, lm: LanguageModel, weights: Weights) -> None:
        if "readings" not in lm.file:
            raise ModelError(
                f"{lm.file.name} has no readings, so it cannot convert pinyin. "
                "Export a model that was trained on Chinese text, without --omit pinyin."
            )
        tokens = han_tokens(lm.vocabulary)
        self.weights = weights
        self.encoder = lm.encoder
        self.known = frozenset("".join(text for text, _ in tokens))
        with lm.file.interpreting():
            self.readings = Readings(lm.file.json("readings"), self.known)
            self.lexicon = Lexicon(lm.file.json("lexicon"), self.readings)
            self.pairs = Pairs(lm.file.json("pairs"), self.readings.characters)
        self.word_scores = self.lexicon.scores(weights)
        prospects = self.lexicon.prospects(self.word_scores)
        self.prospects = {letter: weights.prospect * gains for letter, gains in prospects.items()}
        self.model = character_model(lm.scorer, tokens, self.readings.characters)


_loaded: WeakKeyDictionary[LanguageModel, Tables] = WeakKeyDictionary()


def tables_of(lm: LanguageModel) -> Tables:
    """Return the model's tables, which live as long as it does."""
    if lm not in _loaded:
        _loaded[lm] = Tables(lm, Weights())
    return _loaded[lm]
