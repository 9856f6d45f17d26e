"""Results as Markdown tables."""

from collections.abc import Iterable, Sequence


def print_table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], words: int
) -> None:
    """Print each row as it comes. The first `words` columns are text, and the others numbers."""
    rule = "---|" * words + "--:|" * (len(headings) - words)
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{rule}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{int(seconds < 1e-4)}f}"


def print_targets(targets: Iterable[tuple[str, str, str, bool]]) -> None:
    """Print each target's work, aim, measured figure and whether it was met."""
    rows = [[*words, "yes" if met else "**no**"] for *words, met in targets]
    print_table("Targets", ["Work", "Target", "Measured", "Met"], rows, words=2)
