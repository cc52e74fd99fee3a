"""OpenFOAM's dictionaries, with their macros and included files. No code in them is ever run.

foamlib is not used: it is under the GPL, and parses a file whole, with no way to skip a list.
"""

from __future__ import annotations

import os
import re
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from meshdp.core.files import Location, depends_on
from meshdp.errors import MeshFileError
from meshdp.io._openfoam.files import File
from meshdp.io._openfoam.plain import Entries, PlainReader
from meshdp.io._openfoam.sources import Source, existing

_DEEPEST, _MOST_TOKENS, _MOST_INCLUDES = 64, 1 << 22, 1000
_OPTIONAL = "#includeIfPresent", "#sinclude"
_CONDITIONS = "#if", "#ifeq", "#ifEq"
_LITERAL = re.compile(r"(?:\w(?![*?{]))*")  # what all matches of a pattern start with
_CLOSING = {"(": ")", "[": "]", "{": "}"}


class Unknown(NamedTuple):
    """What only OpenFOAM itself could evaluate."""

    text: str


class Dictionary(dict):
    """Each value is a Dictionary or a list of tokens, in which a long list is one `Table`.

    A quoted key keeps its quotes, and is a regular expression. Later entries come last.
    """

    __slots__ = "is_shared", "parent", "unknown"

    def __init__(self, parent: Dictionary | None = None, shared: Entries | None = None) -> None:
        self.parent = parent
        self.unknown: Unknown | None = None  # something that may have added entries
        self.is_shared = shared is not None  # among the keys whose text is the same
        self.update(shared or ())

    def opened(self, key: str) -> Dictionary:
        """The dictionary under a key, new if need be, to which entries can be added."""
        if not isinstance(old := self.get(key), Dictionary) or old.is_shared:
            self[key] = Dictionary(self)
            self[key].update(old if isinstance(old, Dictionary) else ())
        return self[key]

    def word(self, key: str) -> str:
        value = self.get(key)
        is_word = isinstance(value, list) and len(value) == 1 and isinstance(value[0], str)
        return value[0].strip('"') if is_word else ""  # type: ignore[index]

    def merge(self, key: str, value: Any) -> int:
        """Add a copy of an entry, as OpenFOAM does. Returns how many entries that took."""
        if not isinstance(value, Dictionary):
            self[key] = value
            return 1
        inner = self.opened(key)
        inner.unknown = value.unknown or inner.unknown
        return 1 + sum(inner.merge(*entry) for entry in list(value.items()))

    def named(self, macro: str) -> Any:
        """What `$macro` refers to, or None."""
        name, scope = macro.removeprefix("{").removesuffix("}"), self
        if name[:1] in (":", "/", "!"):
            name = name[1:]
            while scope.parent is not None:
                scope = scope.parent
        while name.startswith("..") and scope.parent is not None:
            name, scope = name[3:] if name[2:3] == "/" else name[1:], scope.parent
        name = name.removeprefix("./").removeprefix(".")
        outer: Dictionary | None = scope
        while outer is not None:
            for path in ([name], name.split("/"), name.split(".")):
                found: Any = outer
                for part in path:
                    found = found.get(part) if isinstance(found, Dictionary) else None
                if found is not None:
                    return found
            outer = outer.parent
        return None


class Patterns:
    """The quoted keys of a dictionary. A name is tried only on those that start as it does."""

    def __init__(self, entries: Dictionary, label: str) -> None:
        self._label = label
        self._by_start: dict[str, list[tuple[int, str, Any]]] = {}
        for place, key in enumerate(key for key in entries if key[0] == '"'):
            start = "" if "|" in key else _LITERAL.match(key, 1)[0]  # type: ignore[index]
            self._by_start.setdefault(start, []).append((place, key[1:-1], entries[key]))
        self._lengths = {len(start) for start in self._by_start}
        self._compiled = cache(re.compile)

    def matching(self, name: str) -> Any:
        """The entry of the last pattern that matches, or None."""
        last, found = -1, None
        for length in self._lengths:
            for place, pattern, entry in reversed(self._by_start.get(name[:length], ())):
                try:
                    if place > last and self._compiled(pattern).fullmatch(name):
                        last, found = place, entry
                        break
                except (re.error, OverflowError, RecursionError):
                    fault = f'"{pattern[:60]}" is not a regular expression'
                    raise MeshFileError(f"{self._label}: {fault}") from None
        return found


class Parser:
    """`case` and `folder` are where included files are looked for."""

    def __init__(self, case: Location, folder: Location) -> None:
        self._case, self._folder = case, folder
        self._n_tokens = self._n_includes = 0
        self._plain = PlainReader()

    def parse(self, file: File) -> Dictionary:
        return self._entries(file, Dictionary(), "", 0)

    def parse_list(self, file: File) -> Dictionary:
        """A list of named dictionaries, as in `boundary`."""
        count = None if file.peek() == "(" else file.count()
        file.expect("(")
        found = self._entries(file, Dictionary(), ")", 0)
        if count not in (None, len(found)):
            raise file.error(f"it lists {len(found)} entries, but says {count}")
        return found

    def _spend(self, file: File, n: int) -> None:
        self._n_tokens += n
        if self._n_tokens > _MOST_TOKENS:
            raise MeshFileError(f"{file.source.name} has over {_MOST_TOKENS:,} words and macros")

    def _entries(self, file: File, scope: Dictionary, closing: str, depth: int) -> Dictionary:
        if depth > _DEEPEST:
            raise file.error(f"dictionaries and included files nest over {_DEEPEST} deep")
        while (key := file.token()) != closing:
            self._spend(file, 1)
            if key in ("", "(", ")", "{", "}", "[", "]"):
                raise file.error(f"expected a keyword, not {key!r}" if key else "it ends early")
            if key.startswith("#"):
                self._directive(file, key, scope, depth)
            elif key.startswith("$") and file.peek() != "{":
                self._take_in(file, key, scope)
            elif file.peek() == "{":
                file.token()
                named = scope.named(key[1:]) if key.startswith("$") else None
                key = named[0] if isinstance(named, list) and [*map(type, named)] == [str] else key
                self._entries(file, scope.opened(key), "}", depth + 1)
                self._add_plain(file, scope)
            elif key != ";":
                self._spend(file, scope.merge(key, self._value(file, scope)))
        return scope

    def _add_plain(self, file: File, scope: Dictionary) -> None:
        shared: dict[int, tuple[Dictionary, Entries]] = {}
        n_words = 0
        for key, entries in self._plain.dictionaries(file):
            n_words += 1 + len(entries)
            if key in scope:
                scope.opened(key).update(entries)
                continue
            if id(entries) not in shared:
                shared[id(entries)] = Dictionary(scope, entries), entries
            scope[key] = shared[id(entries)][0]
        self._spend(file, n_words)

    def _take_in(self, file: File, macro: str, scope: Dictionary) -> None:
        found = scope.named(macro[1:])
        if not isinstance(found, Dictionary):
            scope.unknown = Unknown(macro)
            return
        _check_outside(file, found, scope)
        scope.unknown = found.unknown or scope.unknown
        for entry in list(found.items()):
            self._spend(file, scope.merge(*entry))

    def _value(self, file: File, scope: Dictionary) -> Any:
        tokens: list[Any] = []
        waiting: list[str] = []
        while (token := file.token()) != ";" or waiting:
            self._spend(file, 1)
            if token in _CLOSING:
                waiting.append(_CLOSING[token])
            elif not token or (token in ")]}" and waiting[-1:] != [token]):
                raise file.error("an entry has no ';', or its brackets don't match")
            elif token in ")]}":
                waiting.pop()
            if table := file.typed_table(token):
                tokens.append(table)
            elif token.lstrip("-").startswith("$"):
                found = scope.named(token.partition("$")[2])
                if isinstance(found, Dictionary) and not tokens and file.peek() == ";":
                    file.token()
                    _check_outside(file, found, scope)
                    return found
                tokens += (expanded := _expanded(token, found))
                self._spend(file, len(expanded))
            else:
                tokens.append(Unknown(token[:40]) if token.startswith("#") else token)
                if token in ("#codeStream", "#eval") and not waiting and file.peek() == "{":
                    self._skip_group(file)
                    if file.peek() not in (";", *_CLOSING.values()) and token == "#codeStream":
                        break
        return tokens

    def _skip_group(self, file: File) -> None:
        """One token, or all within a pair of brackets."""
        depth = 0
        while token := file.token():
            self._spend(file, 1)
            depth += (token in _CLOSING) - (token in ")]}")
            file.typed_table(token)
            if depth <= 0:
                return

    def _directive(self, file: File, name: str, scope: Dictionary, depth: int) -> None:
        if name == "#include" or name in _OPTIONAL:
            self._include(file, name, scope, depth)
        elif name == "#remove":
            keys = [file.token()]
            while keys[0] == "(" and keys[-1] not in (")", ""):
                keys.append(file.token())
            for key in keys:
                scope.pop(key, None)
        elif name in _CONDITIONS:
            level = 1
            while level and (token := file.token()):
                level += (token in _CONDITIONS) - (token == "#endif")
                file.typed_table(token)
            scope.unknown = Unknown(name)
        elif name not in ("#default", "#overwrite", "#merge", "#warn", "#error"):
            argument = file.peek()
            self._skip_group(file)
            # The constraint types follow from the patches themselves.
            if name != "#inputMode" and "setConstraintTypes" not in argument:
                scope.unknown = Unknown(f"{name} {argument.strip('{')}"[:60].strip())

    def _include(self, file: File, directive: str, scope: Dictionary, depth: int) -> None:
        name = stated = file.token().strip('"')
        for mark in ("$FOAM_CASE", "${FOAM_CASE}", "<case>", "<constant>", "<system>"):
            folder = mark[1:-1] if mark in ("<constant>", "<system>") else ""
            name = name.replace(mark, str(self._case.absolute() / folder))
        folders = (file.source.path.parent, self._folder) if "\0" not in name else ()
        for top, end in product(folders, ("", ".gz")):
            depends_on(top / (name[:255] + end))
        path = next(filter(None, (existing(folder / name[:255]) for folder in folders)), None)
        self._n_includes += 1
        if self._n_includes > _MOST_INCLUDES:
            raise file.error(f"it includes over {_MOST_INCLUDES} files")
        if path is not None:
            source = Source(path, os.path.relpath(str(path), str(self._case))).as_text()
            self._entries(File(source), scope, "", depth + 1)
        elif directive not in _OPTIONAL:
            scope.unknown = Unknown(f'the missing file "{stated[:60]}"')


def _check_outside(file: File, taken: Dictionary, scope: Dictionary | None) -> None:
    """A dictionary can't take in one that holds it, nor grow too deep by taking one in."""
    level = [taken]
    for _ in range(_DEEPEST):
        level = [x for each in level for x in each.values() if isinstance(x, Dictionary)]
    while scope is not None and scope is not taken:
        scope = scope.parent
    if level or scope is taken:
        raise file.error(f"a macro refers to its own dictionary, or nests over {_DEEPEST} deep")


def _expanded(macro: str, found: Any) -> list[Any]:
    if not isinstance(found, list):
        return [Unknown(macro[:40])]
    if not macro.startswith("-"):
        return found
    if len(found) != 1 or not isinstance(found[0], str):
        return [Unknown(macro[:40])]
    return [found[0][1:] if found[0].startswith("-") else f"-{found[0]}"]
