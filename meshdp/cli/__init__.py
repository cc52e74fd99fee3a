"""The `meshdp` command. Importing this doesn't load torch, so that `--help` is quick."""

from meshdp.cli._main import main

__all__ = ["main"]
