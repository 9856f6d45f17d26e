"""The words that errors and lengths are counted in, whatever the model's own tokens are."""

import unicodedata

from ..text.characters import HAN, compiled, fold_apostrophes, fold_width

# In nats, beyond that of `<unk>`: one word in a million. A charge for each letter would have a
# long name lose to any two known words that sound like it.
UNKNOWN_COST = 14.0


def split_words(text: str) -> list[str]:
    """Return each Han character and each other word, with case and width folded."""
    text = text.lower()
    if text.isascii():
        return text.split()
    text = unicodedata.normalize("NFC", fold_apostrophes(fold_width(text)))
    return compiled(rf"[{HAN}]|[^\s{HAN}]+").findall(text)
