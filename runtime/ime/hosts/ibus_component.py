"""How IBus learns of the engine: its component file, and the setting that makes IBus read it."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ...errors import InputError
from ...files.atomic import write_atomically

SYSTEM_COMPONENTS = "/usr/share/ibus/component"


class Component(NamedTuple):
    """The pinyin engine or the English one. Both can be installed, each with its own model."""

    pinyin: bool

    @property
    def engine(self) -> str:
        return "lmtool-pinyin" if self.pinyin else "lmtool-english"

    @property
    def name(self) -> str:
        """Its name on the bus."""
        return f"org.freedesktop.IBus.Lmtool{'Pinyin' if self.pinyin else 'English'}"

    @property
    def path(self) -> Path:
        return _folder("XDG_DATA_HOME", ".local/share") / "ibus/component" / f"{self.engine}.xml"

    def engine_fields(self) -> dict[str, str]:
        return {
            "name": self.engine,
            "longname": "Pinyin (lmtool)" if self.pinyin else "English (lmtool)",
            "description": "Whole-sentence pinyin" if self.pinyin else "Completion and correction",
            "language": "zh" if self.pinyin else "en",
            "license": "Apache-2.0",
            "layout": "default",
            "symbol": "拼" if self.pinyin else "En",
        }

    def install(self, command: Sequence[str]) -> list[Path]:
        """Have IBus start `command` for this engine, and return the files that were written."""
        if not shutil.which("ibus"):
            raise InputError("IBus is not installed. On Debian and Ubuntu: apt install ibus")
        root = ElementTree.Element("component")
        fields = {"name": self.name, "description": "lmtool", "exec": shlex.join(command)}
        required = "version", "license", "author", "homepage", "textdomain"
        _add(root, fields | dict.fromkeys(required, ""))
        engine = ElementTree.SubElement(ElementTree.SubElement(root, "engines"), "engine")
        _add(engine, self.engine_fields())
        ElementTree.indent(root)
        # IBus reads no folder of the user's unless this variable names it, and the variable
        # replaces the system's folder. The desktop sets it from environment.d at login.
        folder = str(self.path.parent).replace("$", "$$")
        setting = f'IBUS_COMPONENT_PATH="${{IBUS_COMPONENT_PATH:-{SYSTEM_COMPONENTS}}}:{folder}"\n'
        files = {
            self.path: ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n",
            _setting_path(): os.fsencode(setting),
        }
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
        # Until the system's own components change, IBus trusts its cache and ignores the variable.
        folders = (os.environ.get("IBUS_COMPONENT_PATH") or SYSTEM_COMPONENTS).split(":")
        search_path = ":".join(dict.fromkeys([*folders, str(self.path.parent)]))
        subprocess.run(
            ["ibus", "write-cache"], env=os.environ | {"IBUS_COMPONENT_PATH": search_path}
        )
        return list(files)


def uninstall(pinyin: bool | None = None) -> list[Path]:
    """Remove what `install` wrote for one engine or for both, and return those files."""
    paths = [Component(kind).path for kind in (True, False) if pinyin in (kind, None)]
    if pinyin is None or not Component(not pinyin).path.exists():
        paths.append(_setting_path())
    paths = [path for path in paths if path.exists()]
    for path in paths:
        path.unlink()
    return paths


def _setting_path() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config") / "environment.d/60-lmtool-ibus.conf"


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default)


def _add(parent: ElementTree.Element, fields: dict[str, str]) -> None:
    for name, text in fields.items():
        ElementTree.SubElement(parent, name).text = text
