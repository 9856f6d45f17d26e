"""The tuned numbers of the pinyin search."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Weights:
    """Scores and costs are in nats, on the scale of the model's own log-probability."""

    # A word of the dictionary scores word × ln P(word) − character × Σ ln P(character) − split.
    word: float = 0.5
    character: float = 0.28
    split: float = 1.8
    reading: float = 1.0  # × ln P(syllable | character), for a character that stands alone
    unseen_pair: float = 1.2  # the cost of two characters that the training text never joined

    beam: int = 28  # conversions kept at each key
    margin: float = 10.5  # none is kept that is this far behind the best
    prospect: float = 0.35  # × what a word under way may yet gain, for these two limits only
    history: int = 3  # of those that end in this many same characters, one is kept

    # However unlikely a learned word is, it scores at least learned + floor_lift × its strength.
    learned: float = -18.0
    learned_character: float = -20.0
    floor_lift: float = 3.0
    lift: float = 0.7  # × its strength, added to the score that it has anyway
