"""Letting a released pickle find a class or function that has moved since."""

import sys
from types import ModuleType
from typing import Any


def released_as(module: str, *moved: Any, **renamed: Any) -> None:
    """Answer for a module that is gone. Call this in the `__init__` of the package that had it."""
    sys.modules[module] = ModuleType(module)
    vars(sys.modules[module]).update({x.__name__: x for x in moved}, **renamed)
