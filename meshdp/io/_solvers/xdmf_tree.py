"""An XDMF file's elements, with what they include from other places and other files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from meshdp.core.files import depends_on, naming
from meshdp.errors import MeshFileError
from meshdp.io._encodings import decoded
from meshdp.io._xml import parsed_xml

DEEPEST = 32
_STEP = re.compile(r"""(//?)([\w*]+)((?:\[(?:"[^"]*"|'[^']*'|[^\]"'])*+\])*+)""")
_PREDICATE = re.compile(r"""\[((?:"[^"]*"|'[^']*'|[^\]"'])*+)\]""")
_TEST = re.compile(r"""self::(\w+)|@(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)')|\b(or)\b|\band\b|(\S)""")


def _is_include(element: Element) -> bool:
    return element.tag.endswith("XInclude}include")


def _holds(element: Element, predicate: str) -> bool:
    """XPath's tests of the tag and of attributes, joined by `and` and `or`."""
    cases = [True]
    for tag, key, one, other, is_or, unknown in _TEST.findall(predicate):
        if unknown:
            raise MeshFileError(f"the XPath condition [{predicate[:60]}] is not supported")
        cases += [True] if is_or else []
        cases[-1] &= element.tag == tag if tag else not key or element.get(key) == one + other
    return any(cases)


class Document:
    """One file. `opened` has all those of a read, so that each is parsed once."""

    def __init__(self, path: Path, opened: dict[Path, Document]) -> None:
        self.path, self.opened, self.top = path, opened, Element("top")
        self._found: dict[str, list[Element]] = {}
        with naming(path):
            self.top.append(parsed_xml(path.read_bytes(), entities=True))
        opened[path] = self

    def beside(self, name: str) -> Path:
        path = self.path.parent / name.strip().replace("\\", "/")
        if not (name.strip().isprintable() and len(name) < 1024 and path.is_file()):
            raise MeshFileError(f"{name.strip()[:200]!r}, to which it refers, is missing")
        depends_on(path)
        return path

    def other(self, name: str) -> Document:
        path = self.beside(name)
        return self.opened.get(path) or Document(path, self.opened)

    def select(self, pointer: str) -> list[Node]:
        """By an XPointer or an XPath, of the forms that XDMF's writers use."""
        path = re.sub(r"(?s)^xpointer\((.*)\)$", r"\1", pointer.strip()).strip()
        if numbers := re.fullmatch(r"element\(([/\d]+)\)", path):
            path = re.sub(r"\d+", r"*[\g<0>]", numbers[1])
        if path not in self._found:
            self._found[path] = self._selected(path if path.startswith("/") else "/" + path)
        if not self._found[path]:
            raise MeshFileError(f"{self.path.name} has nothing at {path[:100]}")
        return [Node(element, self) for element in self._found[path]]

    def _selected(self, path: str) -> list[Element]:
        if _STEP.sub("", path):
            raise MeshFileError(f"the XPath {path[:100]} is not supported")
        found = [self.top]
        for slashes, tag, predicates in _STEP.findall(path):
            parents = found if slashes == "/" else {y: 0 for x in found for y in x.iter()}
            found = []
            for parent in parents:
                own = [child for child in parent if tag in ("*", child.tag)]
                for text in map(str.strip, _PREDICATE.findall(predicates)):
                    if text == "last()" or re.fullmatch(r"[0-9]{1,9}", text):
                        own = own[-1 if text == "last()" else int(text) - 1 :][:1]
                    else:
                        own = [child for child in own if _holds(child, text)]
                found += own
        return found


class Node(NamedTuple):
    element: Element
    document: Document
    depth: int = 0

    def get(self, *keys: str, default: str = "") -> str:
        """The first of these attributes that it has."""
        return next(filter(None, (self.element.get(key, "").strip() for key in keys)), default)

    def word(self, *keys: str, default: str = "") -> str:
        return self.get(*keys, default=default).lower()

    def children(self, tag: str) -> list[Node]:
        return [x.referred() for x in self._children() if x.element.tag == tag]

    def child(self, tag: str) -> Node:
        if not (found := self.children(tag)):
            raise MeshFileError(f"a <{self.element.tag}> has no <{tag}>")
        return found[0]

    def text(self) -> str:
        parts = [self.element.text or ""]
        for child in self.element:
            if _is_include(child) and child.get("parse") == "text":
                parts.append(decoded(self.document.beside(child.get("href", "")).read_bytes()))
            parts.append(child.tail or "")
        return "".join(parts).strip()

    def _below(self, node: Node) -> Node:
        if self.depth >= DEEPEST:
            raise MeshFileError("its elements refer to each other in a circle")
        return node._replace(depth=self.depth + 1)

    def _children(self) -> Iterator[Node]:
        for child in self.element:
            if not _is_include(child):
                yield self._below(Node(child, self.document))
            elif child.get("parse") != "text":
                href = child.get("href")
                source = self.document.other(href) if href else self.document
                yield from map(self._below, source.select(child.get("xpointer") or "/*"))

    def referred(self) -> Node:
        """The element that this one stands for."""
        if not (reference := self.get("Reference")):
            return self
        target = self.document.select(self.text() if reference == "XML" else reference)[0]
        return self._below(target).referred()
