"""`lmtool decode`."""

from .options import Commands

COMMANDS: Commands = {}
