"""The arguments of the commands that cut and reduce a mesh."""

from collections.abc import Callable
from typing import Any


def add_cutting_commands(commands: Any, mesh_writer: Callable[[Any, str, str], Any]) -> None:
    """`mesh_writer(commands, name, summary)` adds a command with IN and OUT, and returns it."""
