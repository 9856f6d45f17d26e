"""How likely a spelling is for a word outside the vocabulary, by the letters of those inside it."""

from collections.abc import Sequence

import numpy as np

# Four letters of five bits index a table of a million. A letter's class is its rank by frequency.
ORDER, BITS = 4, 5
CLASSES, MASK = 1 << BITS, (1 << ORDER * BITS) - 1
BOUNDARY, RARE, FIRST_LETTER = range(3)
MOST_WORDS = 100_000


class LetterModel:
    """Witten-Bell 4-grams of letters, from a list in which each word counts once.

    It tells "crayfish" from "crfaysh", and charges a long word for its length. With one price for
    every unknown word, a wide beam would join the words after a name onto it for nothing.
    """

    def __init__(self, words: Sequence[str]) -> None:
        gap = "\0" * (ORDER - 1)
        text = f"{gap}{gap.join(words[:MOST_WORDS])}\0".encode("utf-32-le", "replace")
        points = np.frombuffer(text, np.uint32)
        counts = np.bincount(points)[1:]
        letters = (-counts).argsort(kind="stable")[: np.count_nonzero(counts)] + 1
        common = letters[: CLASSES - FIRST_LETTER]
        self._classes = {chr(point): n for n, point in enumerate(common.tolist(), FIRST_LETTER)}
        classes = np.full(len(counts) + 1, RARE)
        classes[0], classes[common] = BOUNDARY, np.arange(len(common)) + FIRST_LETTER
        windows = np.lib.stride_tricks.sliding_window_view(classes[points], ORDER)
        windows = windows[windows[:, -2:].any(1)]  # The rest lie in the gaps.
        grams = windows @ (CLASSES ** np.arange(ORDER)[::-1])
        seen = np.bincount(grams, minlength=CLASSES**ORDER).astype(np.float32)
        probabilities = np.full(CLASSES, 1 / CLASSES, np.float32)
        for order in range(1, ORDER + 1):
            own = seen.reshape(-1, *[CLASSES] * order).sum(0)
            kinds = np.maximum((own > 0).sum(-1, np.float32, keepdims=True), 1)
            probabilities = (own + kinds * probabilities) / (own.sum(-1, keepdims=True) + kinds)
        probabilities[..., RARE] /= len(letters) - len(common) + 1
        self._costs = (-np.log(probabilities)).ravel().data

    def cost(self, spelling: str, *, whole: bool) -> float:
        """Return -ln P that an unknown word is `spelling`, or unless `whole`, that it begins so."""
        costs, class_of, gram, cost = self._costs, self._classes.get, 0, 0.0
        for letter in spelling:
            gram = gram << BITS & MASK | class_of(letter, RARE)
            cost += costs[gram]
        return cost + costs[gram << BITS & MASK] if whole else cost
