"""Lattices as text: Kaldi's archives, and HTK's Standard Lattice Format (SLF)."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from ...errors import InputError
from ..lattice import Arc, Lattice
from ..transcripts import LOWEST_SCORE, Utterance
from .archives import read_symbols
from .fields import Place, numbered_lines

MOST_ARCS = 1_000_000

_FILE_NAME = re.compile(
    r"(?:(?P<stem>[^.].*?)\.(?:lat|slf|htk)|lats?(?:\.[0-9]+)?)(?:\.txt)?(?:\.(?:gz|xz|bz2|zst))?",
    re.IGNORECASE,
)
# Labels that belong to the graph and not to the transcript. HTK's pauses are sil and sp.
_NO_WORD = re.compile(
    r"<eps>|<epsilon>|</?s>|#[0-9]+|!(?:NULL|ENTER|EXIT|SENT[-_](?:START|END))|sil|SIL|sp"
)
_END = -1  # the node that we add after a lattice's last ones
_SLF_FIELD = re.compile(r"""([^\s=]+)=("(?:[^"\\]|\\.)*"(?!\S)|(?:[^\s\\]|\\.)*)|(\S+)""")
_SLF_SHORT_NAMES = {
    "VERSION": "V",
    "UTTERANCE": "U",
    "NODES": "N",
    "LINKS": "L",
    "WORD": "W",
    "START": "S",
    "END": "E",
    "acoustic": "a",
    "language": "l",
    "ngram": "n",
}


def lattice_files(folder: Path) -> list[Path]:
    """Return the files with names such as a.lat, a.slf.gz or lat.1.txt, with 2 before 10."""
    files = [path for path in folder.iterdir() if _FILE_NAME.fullmatch(path.name)]
    return sorted(files, key=lambda path: re.sub("[0-9]+", lambda n: n[0].zfill(20), path.name))


def refuse_binary(path: Path) -> None:
    """Name Kaldi's binary lattices, which would otherwise be taken for text in a wrong encoding."""
    from xopen import xopen

    opening = b""
    with suppress(Exception), xopen(path, "rb", threads=0) as file:  # Reading it will explain.
        opening = file.read(1024)
    if re.match(rb"\S+ (?:\0B)?\xd6\xfd\xb2\x7e", opening):  # a key, then OpenFst's magic number
        raise InputError(
            f"{path} holds Kaldi's binary lattices. Write them as text with: "
            'lattice-copy "ark:gunzip -c lat.1.gz |" ark,t:lat.1.txt'
        )


def read_kaldi(
    files: list[Path], encoding: str, acoustic_scale: float, symbols: Path | None, paths: int
) -> Iterator[Utterance]:
    """Yield the lattices of text archives, compact or not, with words or numbers for labels.

    Each is an id on its own line, then `source target label graph,acoustic[,alignment]` for each
    arc and `state [graph,acoustic]` for each final state, and a blank line.
    """
    cached_symbols = cache(read_symbols)
    for file in files:
        for place, name, arcs in _kaldi_lattices(file, encoding, acoustic_scale):
            labels = {arc.word for arc in arcs} - {""}
            words = dict(zip(labels, labels, strict=True))
            if all(map(str.isdecimal, labels)) and labels - {"0"}:
                table = symbols or file.with_name("words.txt")
                if symbols is None and not table.is_file():
                    raise place.error(
                        f"the labels of {name!r:.60} are numbers. Give the recogniser's words.txt "
                        "with --symbols."
                    )
                words = cached_symbols(table, encoding)
                if missing := [label for label in labels - {"0"} if label not in words]:
                    raise place.error(
                        f"{name!r:.60} has the label {min(missing):.20}, which {table} lacks. "
                        "Give the words.txt of the graph that decoded it."
                    )
            elif labels == {"0"}:
                words = {}
            arcs = [Arc(s, t, _word(words.get(label, "")), score) for s, t, label, score in arcs]
            yield _utterance(place, name, arcs, arcs[0].source if arcs else _END, paths)


def _kaldi_lattices(
    path: Path, encoding: str, acoustic_scale: float
) -> Iterator[tuple[Place, str, list[Arc]]]:
    """Yield each lattice's first line, its id, and its arcs with their labels as written."""
    first: tuple[Place, str] | None = None
    arcs: list[Arc] = []
    open_ends: set[int] = set()  # states that an arc leads to, and that nothing leaves so far
    left: set[int] = set()
    previous = 0
    for place, line in numbered_lines(path, encoding):
        fields = line.split()
        after_blank, previous = place.line > previous + 1, place.line
        # A number alone is a final state, unless it follows a whole lattice and a blank line.
        is_id = len(fields) == 1 and (
            first is None or not fields[0].isdecimal() or (after_blank and not open_ends)
        )
        if is_id:
            if first:
                yield *first, arcs
            first, arcs, open_ends, left = (place, fields[0]), [], set(), set()
            continue
        if first is None:
            raise place.error("a Kaldi lattice should begin with its id, on a line of its own.")
        arc = _kaldi_arc(place, fields, acoustic_scale)
        _add(place, arcs, arc)
        left.add(arc.source)
        open_ends.discard(arc.source)
        if arc.target != _END and arc.target not in left:
            open_ends.add(arc.target)
    if first and open_ends:
        raise first[0].error(
            f"{first[1]!r:.60} stops at state {min(open_ends)}, which is not final. "
            "The file may be cut short."
        )
    if first:
        yield *first, arcs


def _kaldi_arc(place: Place, fields: list[str], acoustic_scale: float) -> Arc:
    """Return an arc, or for a final state one that leads to `_END`."""
    has_costs = len(fields) in (2, 5) or (len(fields) == 4 and "," in fields[3])
    costs = fields.pop().split(",") if has_costs else ["0", "0"]
    # Four fields are left of an arc that is not compact. Its third is a transition's number.
    if len(fields) > 4 or len(costs) not in (2, 3) or not all(map(str.isdecimal, fields[2:-1])):
        raise place.error(
            "expected an arc such as `0 1 word 2.5,10.1,` or a final state such as `7 0,0,`."
        )
    graph, acoustic = (place.score(_negated(cost), "a cost") for cost in costs[:2])
    score = LOWEST_SCORE if LOWEST_SCORE in (graph, acoustic) else graph + acoustic_scale * acoustic
    source = _whole(place, fields[0], "a state")
    if len(fields) == 1:
        return Arc(source, _END, "", score)
    return Arc(source, _whole(place, fields[1], "a state"), fields[-1], score)


def _negated(cost: str) -> float | str:
    """Return a cost as a score. What is no number stays as it is, to be named in an error."""
    try:
        return -float(cost)
    except ValueError:
        return cost


def read_slf(
    files: list[Path], encoding: str, acoustic_scale: float | None, paths: int
) -> Iterator[Utterance]:
    """Yield the lattices of SLF files, with words on nodes or on links. A file may hold several."""
    for file in files:
        stem = (found["stem"] if (found := _FILE_NAME.fullmatch(file.name)) else "") or file.stem
        lattice, number = None, 0
        for place, line in numbered_lines(file, encoding):
            if line.lstrip().startswith("#"):
                continue
            fields = _slf_fields(place, line)
            if lattice and lattice.has_body and not fields.keys() & {"I", "J"}:
                yield lattice.utterance(paths)
                lattice = None
            if lattice is None:
                number += 1
                lattice = _Slf(place, f"{stem}-{number}" if number > 1 else stem, acoustic_scale)
            lattice.add(place, fields)
        if lattice is None:
            raise InputError(f"{file} holds no lattice.")
        yield lattice.utterance(paths)


class _Slf:
    """One SLF lattice, while its lines are read."""

    def __init__(self, place: Place, name: str, acoustic_scale: float | None) -> None:
        self.has_body = False
        self._place, self._acoustic_scale = place, acoustic_scale
        self._header = {"U": name}
        self._words: dict[int, str] = {}
        self._arcs: list[Arc] = []

    def add(self, place: Place, fields: dict[str, str]) -> None:
        """Take a line of the header, a node (I=) or a link (J=)."""
        if "SUBLAT" in fields or {"I", "L"} <= fields.keys():
            raise place.error("sub-lattices are not supported. Expand them into one lattice.")
        if not fields.keys() & {"I", "J"}:
            self._header |= fields
            return
        if not self.has_body:
            self.has_body = True
            self._read_scales()
        if "I" in fields:
            if (node := _whole(place, fields["I"], "I=")) in self._words:
                raise place.error(f"node {node} is listed twice.")
            _check_size(place, len(self._words))
            self._words[node] = _word(fields.get("W", ""))
            return
        score = 0.0
        for name in self._scales.keys() & fields.keys():
            value = place.score(fields[name], f"{name}=")
            if not self._log_base:  # base=0 means plain probabilities
                value = math.log(value) if value > 0 else LOWEST_SCORE
            score += value if value == LOWEST_SCORE else value * self._scales[name]
        source, target = (_whole(place, fields.get(name), f"{name}=") for name in "SE")
        _add(place, self._arcs, Arc(source, target, _word(fields.get("W", "")), score))

    def utterance(self, paths: int) -> Utterance:
        """Return the lattice, once all its lines are in."""
        place, header, words, name = self._place, self._header, self._words, self._header["U"]
        for key, kind, count in ("N", "nodes", len(words)), ("L", "links", len(self._arcs)):
            if _whole(place, header.get(key), f"the header's {key}=") != count:
                raise place.error(
                    f"{name!r:.60} has {count:,} {kind}, but its header says {header[key]}. "
                    "The file may be cut short."
                )
        sources, targets = ({arc[side] for arc in self._arcs} for side in (0, 1))
        starts, ends = (
            {_whole(place, header[key], f"{key}=")} if key in header else words.keys() - others
            for key, others in (("start", targets), ("end", sources))
        )
        if missing := (sources | targets | starts | ends) - words.keys():
            raise place.error(f"{name!r:.60} refers to node {min(missing)}, which it lacks.")
        start, arcs = _END - 1, []
        for source, target, word, score in [*(Arc(start, n, "", 0) for n in starts), *self._arcs]:
            word = word or words[target]
            arcs.append(Arc(source, target, word, score + (self._word_penalty if word else 0)))
        arcs += [Arc(node, _END, "", 0.0) for node in ends]
        return _utterance(place, name, arcs, start, paths)

    def _read_scales(self) -> None:
        """Bring the scores to natural logarithms, in the units of the language model's."""
        defaults = {"base": math.e, "lmscale": 1, "acscale": 1, "prscale": 1, "wdpenalty": 0}
        base, lm, acoustic, pronunciation, penalty = (
            self._place.score(self._header.get(name, default), f"{name}=")
            for name, default in defaults.items()
        )
        if base < 0 or base == 1 or min(lm, acoustic) < 0:
            raise self._place.error("base= should be such as 10, and no scale may be negative.")
        self._log_base = math.log(base) if base else 0.0
        nats, unit = self._log_base or 1, lm or 1
        acoustic = acoustic / unit if self._acoustic_scale is None else self._acoustic_scale
        scales = {"a": acoustic, "l": lm / unit, "r": pronunciation / unit}
        self._scales = {name: nats * scale for name, scale in scales.items()}
        self._word_penalty = nats * penalty / unit


def _slf_fields(place: Place, line: str) -> dict[str, str]:
    fields = {}
    for name, value, stray in _SLF_FIELD.findall(line):
        if stray.startswith("#"):
            break
        if stray:
            raise place.error(f"expected fields such as J=0 S=0 E=1, but found {stray!r:.40}.")
        if len(value) > 2 and value[0] == value[-1] == '"':
            value = value[1:-1]
        fields[_SLF_SHORT_NAMES.get(name, name)] = _unescaped(place, value)
    return fields


def _unescaped(place: Place, value: str) -> str:
    r"""HTK writes \' for a quote, and each byte beyond ASCII in octal: \344\275\240 is 你."""
    if "\\" not in value:
        return value
    data = re.sub(
        rb"\\([0-3][0-7]{2})|\\(.)",
        lambda found: found[2] or bytes([int(found[1], 8)]),
        value.encode(),
    )
    try:
        return data.decode()
    except UnicodeError:
        raise place.error(f"the bytes of {value:.40} are not UTF-8. Convert the words.") from None


def _word(label: str) -> str:
    return "" if _NO_WORD.fullmatch(label) else label


def _whole(place: Place, value: str | None, name: str) -> int:
    if value is None or not value.isdecimal() or len(value) > 18:
        shown = "missing" if value is None else f"{value!r:.40}"
        raise place.error(f"{name} should be a whole number, but is {shown}.")
    return int(value)


def _add(place: Place, arcs: list[Arc], arc: Arc) -> None:
    _check_size(place, len(arcs))
    arcs.append(arc)


def _check_size(place: Place, count: int) -> None:
    if count >= MOST_ARCS:
        raise place.error(
            f"a lattice may have {MOST_ARCS:,} arcs. Prune it, or cut the speech into utterances."
        )


def _utterance(place: Place, name: str, arcs: list[Arc], start: int, paths: int) -> Utterance:
    """Return the best paths as hypotheses. Kaldi writes no arcs for speech that it failed on."""
    if not arcs:
        return Utterance(name, [])
    try:
        lattice = Lattice([arc for arc in arcs if arc.score > LOWEST_SCORE / 2], start, _END)
    except InputError as error:
        raise place.error(f"{name!r:.60} {error}") from None
    hypotheses, are_all = lattice.best_paths(paths)
    for hypothesis in hypotheses:
        place.text(hypothesis.text, f"a path of {name!r:.60}")
    return Utterance(name, hypotheses, lattice=None if are_all else lattice)
