"""What a table of counts gives to every token, or to many, at some places in a text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .table import RATIOS, Contexts, Floats, Ids, Table

# The contexts of the commonest tokens come first, and have the most entries by far. As many as fit
# into so many bytes are kept as rows with a ratio for every token.
ROW_BYTES = 2 << 20
# Up to so many entries of a context, Python adds them up faster than numpy.
FEW_ENTRIES = 12
# For fewer columns than this share of the tokens, it is faster to pick their codes than to spread
# every entry. Codes are laid out in at most so many bytes at once, to stay in the cache.
FEW_COLUMNS, LAID_BYTES = 0.25, 1 << 19
_RATIOS32 = RATIOS.astype(np.float32)
_RATIOS: list[float] = RATIOS.tolist()


class Spreader:
    """Gives `share` and `own`, as `Table` defines them. Several threads may share one."""

    def __init__(self, table: Table) -> None:
        self._table, self._size = table, table.size
        self._views = table.starts.data, table.words.data, table.entry_codes.data
        # Row 0 is for no context. The system gives these zeros memory only as they are written.
        count = min(ROW_BYTES // (4 * table.size), table.single_contexts) + 1
        self._rows = np.zeros((count, table.size), np.float32)
        self._has_row = bytearray(count)

    def spread(self, contexts: Ids, columns: Ids | None = None) -> tuple[Floats, Floats]:
        """Return `share` [B, 1], and `own` for every token [B, V] or for the ids `columns`."""
        table = self._table
        if columns is not None and len(columns) < FEW_COLUMNS * self._size:
            shares, factors = (array.astype(np.float32) for array in table.factors(contexts))
            own = np.matmul(factors[:, None, 1:], self._ratios(contexts, columns))[:, 0]
            if table.uses_unigrams:
                own += factors[:, :1] * table.unigrams[columns].astype(np.float32)
            return shares[:, None], own
        if len(contexts) == 1:
            share, own = self.spread_one(contexts[0].tolist())
            shares, own = np.array([share], np.float32), own[None]
        else:
            shares, factors = (array.astype(np.float32) for array in table.factors(contexts))
            own = self._spread_all(contexts, factors)
        return shares[:, None], own if columns is None else own.take(columns, 1)

    def spread_one(self, contexts: Contexts) -> tuple[float, Floats]:
        """Return `share`, and `own` for every token [V], at one place."""
        table, (starts, words, codes) = self._table, self._views
        alone, *factors, share = table.factors_at(contexts)
        if 0 < contexts[0] < len(self._rows):
            own, skipped = self._row(contexts[0]) * factors[0], 1
        else:
            own, skipped = np.zeros(self._size, np.float32), 0
        cells: Any = own.data
        for context, factor in zip(contexts[skipped:], factors[skipped:], strict=True):
            first, end = starts[context], starts[context + 1]
            if end - first > FEW_ENTRIES:
                ratios = (_RATIOS32 * factor).take(table.entry_codes[first:end])
                np.add.at(own, table.words[first:end], ratios)
            else:
                for entry in range(first, end):
                    cells[words[entry]] += factor * _RATIOS[codes[entry]]
        if alone:
            own += alone * table.unigrams
        return share, own

    def _spread_all(self, contexts: Ids, factors: Floats) -> Floats:
        """Return `own` [B, V]. The entries of the contexts that have no row are laid end to end."""
        table, others = self._table, contexts.copy()
        rows = contexts[:, 0] * (contexts[:, 0] < len(self._rows))
        for row in set(rows.tolist()):
            self._row(row)
        own = self._rows.take(rows, 0)
        own *= factors[:, 1:2]
        others[:, 0] -= rows
        firsts = table.starts.take(others)
        lengths = table.starts[1:].take(others) - firsts
        ends = lengths.cumsum()
        entries = np.arange(ends.item(-1))
        entries += ((firsts + lengths).ravel() - ends).repeat(lengths.ravel())
        chances = _RATIOS32.take(table.entry_codes.take(entries))
        chances *= factors[:, 1:].repeat(lengths.ravel())
        cells = np.arange(0, own.size, self._size).repeat(table.depth).repeat(lengths.ravel())
        cells += table.words.take(entries)
        np.add.at(own.ravel(), cells, chances)
        if table.uses_unigrams:
            own += factors[:, :1] * table.unigrams.astype(np.float32)
        return own

    def _row(self, context: int) -> Floats:
        """Return the ratio [V] of every token in one of the first contexts."""
        table, row = self._table, self._rows[context]
        if not self._has_row[context]:
            own = slice(*table.starts[context : context + 2].tolist())
            row[table.words[own]] = _RATIOS32.take(table.entry_codes[own])
            self._has_row[context] = True
        return row  # type: ignore[no-any-return]

    def _ratios(self, contexts: Ids, columns: Ids) -> Floats:
        """Return ratios [B, depth, K]. A beam's rows share most contexts, so each is read once."""
        numbers = contexts.ravel().tolist()
        distinct = {context: row for row, context in enumerate(set(numbers))}
        once, size = list(distinct), max(LAID_BYTES // self._size, 1)
        parts = (self._laid(once[first : first + size]) for first in range(0, len(once), size))
        codes = np.concatenate([part.take(columns, 1) for part in parts])
        rows = np.array([distinct[context] for context in numbers]).reshape(contexts.shape)
        ratios: Floats = _RATIOS32.take(codes).take(rows, 0)
        return ratios

    def _laid(self, contexts: list[int]) -> NDArray[np.uint8]:
        """Return the code [C, V] of every token in each context, which is 0 without an entry."""
        starts, words, codes = self._views
        spans = [slice(starts[context], starts[context + 1]) for context in contexts]
        laid = np.zeros((len(contexts), self._size), np.uint8)
        cells = np.arange(0, laid.size, self._size).repeat([s.stop - s.start for s in spans])
        cells += np.frombuffer(b"".join([words[span] for span in spans]), self._table.words.dtype)
        laid.ravel()[cells] = np.frombuffer(b"".join([codes[span] for span in spans]), np.uint8)
        return laid
