"""The `lmtool` command."""
