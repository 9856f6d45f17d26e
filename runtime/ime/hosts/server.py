"""`lmtool serve`: a JSON request on each line in, and its reply on a line out.

Each method of `Methods` is a request. Its parameters are the request's fields, and their
annotations are what a request is checked against.
"""

import inspect
import json
from collections.abc import Iterator
from functools import cache
from types import UnionType
from typing import Any, BinaryIO, get_args

from ...errors import InputError, LmtoolError
from ...lazy import lazy
from ..completion import Completer
from ..pinyin import PinyinInput
from ..session import Reply, Session, Sessions

LONGEST_REQUEST = 16 << 20  # bytes
MOST_SESSIONS = MOST_CANDIDATES = 1000
Json = Any
Name = str | int  # of a session


class Methods:
    """Every request that the server answers."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions, self._lm = sessions, sessions.lm
        self._completer = Completer(sessions.lm, sessions.memory)
        self._open: dict[Name, Session] = {}
        self._converted: tuple[str, int] | None = None  # the context and the memory's revision

    def info(self) -> Json:
        return {"protocol": 1, "pinyin": self._sessions.pinyin, "methods": sorted(_parameters())}

    def score(self, text: str, context: str = "", eos: bool = True) -> Json:
        return self._lm.score(text, context=context, eos=eos)

    def score_batch(self, texts: list[str], context: str = "", eos: bool = True) -> Json:
        return self._lm.score_batch(texts, context=context, eos=eos).tolist()

    def complete(self, text: str, k: int = 5) -> Json:
        return [candidate._asdict() for candidate in self._completer.complete(text, k)]

    def insert(self, text: str, word: str) -> Json:
        return self._completer.insert(text, word)

    def correct(self, word: str, context: str = "", k: int = 3) -> Json:
        return [candidate._asdict() for candidate in self._completer.correct(word, context, k)]

    def autocorrect(self, text: str) -> Json:
        correction = self._completer.autocorrect(text)
        return correction and correction._asdict()

    def convert(self, keys: str, context: str = "", k: int = 1) -> Json:
        return self._typed(keys, context).sentences(k)

    def candidates(self, keys: str, context: str = "", k: int = 5) -> Json:
        return [{"text": c.text, "keys": c.keys} for c in self._typed(keys, context).candidates(k)]

    def learn(self, word: str, context: str = "") -> None:
        self._completer.learn(word, context)

    def add_word(self, word: str, pinyin: str | None = None) -> None:
        if self._sessions.pinyin or pinyin is not None:
            self._ime.add_word(word, pinyin)
        else:
            self._completer.add_word(word)

    def forget(self, word: str) -> Json:
        return self._completer.forget(word)

    def press(self, key: str, session: Name = 0) -> Json:
        return self._session(session).press(key)._asdict()

    def choose(self, place: int, session: Name = 0) -> Json:
        return self._session(session).choose(place)._asdict()

    def select(self, steps: int, session: Name = 0) -> Json:
        return self._session(session).select(_bounded(steps))._asdict()

    def turn(self, pages: int, session: Name = 0) -> Json:
        return self._session(session).turn(_bounded(pages))._asdict()

    def follow(self, context: str, session: Name = 0) -> None:
        self._session(session).follow(context)

    def flush(self, session: Name = 0) -> Json:
        return self._session(session).flush()._asdict()

    def reset(
        self,
        context: str | None = "",
        field: str | None = None,
        can_erase: bool | None = None,
        session: Name = 0,
    ) -> Json:
        own = self._session(session)
        reply = own.reset(context, field)  # type: ignore[arg-type]
        own.can_erase = own.can_erase if can_erase is None else can_erase
        return reply._asdict()

    def close(self, session: Name = 0) -> Json:
        return (self._open.pop(session).flush() if session in self._open else Reply(True))._asdict()

    @lazy
    def _ime(self) -> PinyinInput:
        return self._sessions.pinyin_input()

    def _typed(self, keys: str, context: str) -> PinyinInput:
        """A client sends all the keys each time, so the search is kept if they only grew."""
        ime, memory = self._ime, self._sessions.memory
        memory.refresh()
        if self._converted != (context, memory.revision) or not keys.startswith(ime.preedit):
            ime.reset(context)
            self._converted = context, memory.revision
        ime.type(keys[len(ime.preedit) :])
        return ime

    def _session(self, name: Name) -> Session:
        if name not in self._open:
            if len(self._open) >= MOST_SESSIONS:
                raise InputError(f"At most {MOST_SESSIONS:,} sessions can be open. Close some.")
            self._open[name] = self._sessions.open()
        return self._open[name]


def replies(sessions: Sessions, requests: BinaryIO) -> Iterator[str]:
    """Yield one line of JSON for each line of `requests` that is not blank."""
    methods = Methods(sessions)
    while line := requests.readline(LONGEST_REQUEST + 1):
        if len(line) > LONGEST_REQUEST:
            while line and not line.endswith(b"\n"):
                line = requests.readline(LONGEST_REQUEST)
            yield _dumps(None, error=f"A request may have at most {LONGEST_REQUEST >> 20} MB.")
        elif line.strip():
            yield _answer(methods, line)


def _answer(methods: Methods, line: bytes) -> str:
    try:
        request = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        return _dumps(None, error=f"A request must be one line of JSON in UTF-8: {error}.")
    if not isinstance(request, dict):
        return _dumps(None, error='A request must be an object, such as {"method": "info"}.')
    id_ = request.pop("id", None)
    if not _fits(id_, str | int | None):
        return _dumps(None, error="id must be a string or a whole number.")
    try:
        name = _check(request)
        return _dumps(id_, result=getattr(methods, name)(**request))
    except (LmtoolError, OSError) as error:
        return _dumps(id_, error=str(error))
    except Exception as error:  # The client's other requests must still be answered.
        return _dumps(id_, error=f"The request failed inside lmtool: {error!r:.200}")


def _check(request: dict[str, Json]) -> str:
    """Remove and return the method's name, if the other fields are what it takes."""
    name = request.pop("method", None)
    if not isinstance(name, str) or name not in _parameters():
        raise InputError(f"method must be one of {', '.join(_parameters())}; not {name!r:.60}.")
    parameters = _parameters()[name]
    for field, value in request.items():
        if field not in parameters:
            taken = ", ".join(parameters) or "no fields"
            raise InputError(f"{name} takes {taken}; not {field!r:.60}.")
        if not _fits(value, kind := parameters[field].annotation):
            raise InputError(
                f"{field} must be {inspect.formatannotation(kind)}, not {value!r:.60}."
            )
    for field, parameter in parameters.items():
        if field not in request and parameter.default is parameter.empty:
            raise InputError(f"{name} needs the field {field}.")
    if request.get("k", 1) > MOST_CANDIDATES:
        raise InputError(f"k must be at most {MOST_CANDIDATES:,}.")
    return name


@cache
def _parameters() -> dict[str, dict[str, inspect.Parameter]]:
    return {
        name: dict(list(inspect.signature(method).parameters.items())[1:])
        for name, method in vars(Methods).items()
        if not name.startswith("_")
    }


def _fits(value: Json, kind: Any) -> bool:
    if kind == list[str]:
        return type(value) is list and all(type(each) is str for each in value)
    return type(value) in (get_args(kind) if isinstance(kind, UnionType) else (kind,))


def _bounded(steps: int) -> int:
    return max(-MOST_CANDIDATES, min(steps, MOST_CANDIDATES))


def _dumps(id_: Json, **outcome: Json) -> str:
    return json.dumps({"id": id_, **outcome}, ensure_ascii=False, allow_nan=False)
