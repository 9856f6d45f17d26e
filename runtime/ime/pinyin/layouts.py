"""The keys of a syllable: in full, or in double pinyin, where every syllable takes two."""

from typing import NamedTuple

from ...errors import InputError


class Layout(NamedTuple):
    """A double pinyin layout."""

    finals: str  # each key, with the finals that it stands for; a lone vowel is its own key
    empty_initial: str  # the key before a final that stands alone; by default, its first letter


INITIALS = frozenset([*"bpmfdtnlgkhjqxrzcsyw", "zh", "ch", "sh"])
_INITIAL_KEYS = {"zh": "v", "ch": "i", "sh": "u"}
_SOGOU = (
    "q:iu w:ia,ua r:uan,er t:ue,ve y:uai,v o:uo p:un s:ong,iong d:iang,uang f:en g:eng h:ang "
    "j:an k:ao l:ai ;:ing z:ei x:ie c:iao v:ui b:ou n:in m:ian"
)
_DOUBLE = {
    "xiaohe": Layout(
        "q:iu w:ei r:uan t:ue,ve y:un o:uo p:ie s:ong,iong d:ai f:en g:eng h:ang j:an k:uai,ing "
        "l:iang,uang z:ou x:ia,ua c:ao v:ui,v b:in n:iao m:ian",
        "",
    ),
    "ziranma": Layout(
        "q:iu w:ia,ua r:uan t:ue,ve y:uai,ing o:uo p:un s:ong,iong d:iang,uang f:en g:eng h:ang "
        "j:an k:ao l:ai z:ei x:ie c:iao v:ui,v b:ou n:in m:ian",
        "",
    ),
    "microsoft": Layout(_SOGOU + " v:ue,ve", "o"),
    "sogou": Layout(_SOGOU, "o"),
}
LAYOUTS = ("full", *_DOUBLE)


def split_syllable(syllable: str) -> tuple[str, str]:
    """Return the initial, which may be empty, and the final."""
    initial = next((syllable[:n] for n in (2, 1) if syllable[:n] in INITIALS), "")
    return initial, syllable[len(initial) :]


class Keyboard:
    """Spells syllables in one of the `LAYOUTS`."""

    def __init__(self, layout: str) -> None:
        if layout not in LAYOUTS:
            raise InputError(f"{layout!r:.60} is not a layout. Use one of: {', '.join(LAYOUTS)}.")
        self.is_full = layout == "full"
        finals, self._empty_initial = _DOUBLE.get(layout, ("", ""))
        self._final_keys: dict[str, list[str]] = {vowel: [vowel] for vowel in "aeiou"}
        for key, listed in (pair.split(":") for pair in finals.split()):
            for final in listed.split(","):
                self._final_keys.setdefault(final, []).append(key)

    def spell(self, syllable: str) -> list[str]:
        """Return the ways to type a syllable, the usual one first."""
        initial, final = split_syllable(syllable)
        finals = [final]
        if final == "ve":
            finals.append("ue")
        elif initial in ("j", "q", "x", "y") and final.startswith("u"):
            finals.append("v" + final[1:])
        if self.is_full:
            return [initial + own for own in finals]
        keys = [key for own in finals for key in self._final_keys.get(own, ())]
        if initial or self._empty_initial:
            return [(_INITIAL_KEYS.get(initial, initial) or self._empty_initial) + k for k in keys]
        return [final] * (len(final) == 2) + [final[0] + key for key in keys]
