"""The words that errors and lengths are counted in, whatever the model's own tokens are."""

from ..text.characters import HAN, compiled, fold_apostrophes, fold_width


def split_words(text: str) -> list[str]:
    """Return each Han character and each other word, with case and width folded."""
    text = text.lower()
    if text.isascii():
        return text.split()
    return compiled(rf"[{HAN}]|[^\s{HAN}]+").findall(fold_apostrophes(fold_width(text)))
