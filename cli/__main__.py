"""`python -m lmtool.cli`, as torchrun starts it."""

from .main import main

main()
