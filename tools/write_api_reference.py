"""Rewrite docs/reference/api.md from the signatures and docstrings of the public names."""

import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import meshdp

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"
_NOT_CONSTRUCTED = ("ShardTensor", "BVH", "LocalPatch", "Picture")
INTRODUCTION = """# API reference

Every public name. `help(name)` gives its shapes, signs and what it communicates. Every call takes
dense or sharded input, and all ranks must make it. Functions that take a mesh first, and have the
name of a `Mesh` member, are that member. `tools/write_api_reference.py` writes this page.
"""


def _arguments(fn: Any, skip: int) -> str:
    signature = inspect.signature(fn)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()][skip:]
    bare = [
        p.replace(default=_Name(p.default)) if inspect.isfunction(p.default) else p for p in bare
    ]
    return str(inspect.Signature(bare))


class _Name:
    def __init__(self, value: Any) -> None:
        self.text = getattr(value, "__name__", str(value))

    def __repr__(self) -> str:
        return self.text


def _row(name: str, value: Any, skip: int = 0) -> str:
    summary = " ".join((inspect.getdoc(value) or "").split("\n\n")[0].split())
    if inspect.isclass(value) and (issubclass(value, tuple) or is_dataclass(value)):
        parts = getattr(value, "_fields", None) or [field.name for field in fields(value)]
        summary += " Has " + ", ".join(f"`{p}`" for p in parts if not p.startswith("_")) + "."
    elif inspect.isroutine(value) or inspect.isclass(value):
        is_built_by_users = not inspect.isclass(value) or name not in _NOT_CONSTRUCTED
        if is_built_by_users and not (inspect.isclass(value) and issubclass(value, Exception)):
            name += _arguments(value, skip)
    return f"| `{name}` | {summary.replace('|', '&#124;')} |"


def _own_members(cls: type) -> dict[str, Any]:
    """Those of the class, and of its internal bases."""
    bases = [
        base
        for base in cls.__mro__[::-1]
        if base is cls or re.match(r"meshdp.(core|mesh._members)", base.__module__)
    ]
    return {name: raw for base in bases for name, raw in vars(base).items()}


def _members(name: str, cls: type) -> list[str]:
    rows, shared = [], []
    for member, raw in _own_members(cls).items():
        is_api = isinstance(raw, (property, staticmethod, classmethod)) or inspect.isfunction(raw)
        if not is_api or member.startswith("_") or not inspect.getdoc(raw):
            continue
        if cls is not meshdp.Mesh and _own_members(meshdp.Mesh).get(member) is raw:
            shared.append(f"`{member}`")
        else:
            rows.append(_row(f"{name}.{member}", getattr(cls, member), inspect.isfunction(raw)))
    rows += [f"| As on `Mesh` | {', '.join(shared)} |"] if shared else []
    return rows


def reference() -> str:
    lines, seen = [INTRODUCTION], set()
    members = [getattr(meshdp.Mesh, member) for member in _own_members(meshdp.Mesh)]
    methods = [getattr(member, "fget", member) for member in members]
    for name in ("meshdp", *(f"meshdp.{m}" for m in sorted({*meshdp._MODULES, "errors"}))):
        module, rows, aliases = import_module(name), [], []
        for public in module.__all__:
            value = getattr(module, public)
            if value in seen or value in methods:
                aliases.append(f"`{public}`")
                continue
            seen.add(value)
            rows += [
                _row(public, value),
                *(_members(public, value) if inspect.isclass(value) else []),
            ]
        lines.append(f"## {name}\n")
        lines += ["| Name | Summary |", "|---|---|", *rows, ""] if rows else []
        lines += [f"Also, as listed above: {', '.join(aliases)}.\n"] if aliases else []
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference())
