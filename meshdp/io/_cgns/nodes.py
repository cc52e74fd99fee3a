"""The tree of a CGNS file. A node is an HDF5 group, with a label and perhaps a data set.

Every rank visits thousands of nodes, so this uses h5py's low-level ids, which cost a third as much.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import cache, cached_property
from math import prod
from pathlib import PureWindowsPath
from typing import Any

import h5py
import numpy as np

from meshdp.core.files import Location, depends_on
from meshdp.errors import MeshFileError
from meshdp.io._hdf import opened_file, reporting_damage, require_stored, text_of

_FEW = 1 << 12  # values, for which memory is no concern
_MOST_STEPS = 256  # on the way to a link's target


def _attribute(group: Any, name: bytes) -> str:
    try:
        attribute = h5py.h5a.open(group, name)
    except KeyError:
        return ""
    attribute.read(value := np.zeros(attribute.shape, "S33"), _name_type())
    return value.tobytes().partition(b"\0")[0].decode("latin-1").strip()


@cache
def _name_type() -> Any:
    return h5py.h5t.py_create(np.dtype("S33"))


def _text(values: np.ndarray) -> str:
    return text_of(values.tobytes().partition(b"\0")[0]).strip()


class Tree:
    """A file, and those that it links to. They stay open until `close`."""

    def __init__(self, path: Location, origin: Location | None = None) -> None:
        self._stack, self._place, self._copy = ExitStack(), origin or path, path
        with reporting_damage():
            self._files = {self._place: self._stack.enter_context(opened_file(path))}

    @property
    def root(self) -> Node:
        return Node(self, self._files[self._place]["/"].id, self._place, "", "")

    def source(self, place: Location) -> Location:
        """Where a file's bytes are, which for a gzipped one is its unpacked copy."""
        return self._copy if place == self._place else place

    def fileno(self, place: Location) -> Any:
        """HDF5's own links may lead out of the file, to data that has another."""
        return self._files[place].id.fileno

    def close(self) -> None:
        self._stack.close()

    def _linked_file(self, place: Location, name: str, link: str) -> Location:
        """A run that has been copied elsewhere may still name the solver's own folder."""
        for path in (place.parent / name, place.parent / PureWindowsPath(name).name):
            depends_on(path)
            if path not in self._files and path.is_file():
                self._files[path] = self._stack.enter_context(opened_file(path))
            if path in self._files:
                return path
        raise MeshFileError(f"{link} is a link to the file {name!r}, which is missing")

    def followed(self, group: Any, place: Location, link: str) -> tuple[Any, Location]:
        """The group that a link stands for, and its file."""
        group, ahead = h5py.Group(group), list[str]()
        for _ in range(_MOST_STEPS):
            if _attribute(group.id, b"type") == "LK":
                if " file" in group and (name := _text(group[" file"][()])):
                    place = self._linked_file(place, name, link)
                ahead = [*filter(None, _text(group[" path"][()]).split("/")), *ahead]
                group = self._files[place]["/"]
            elif not ahead:
                return group.id, place
            elif (group := group.get(name := ahead.pop(0))) is None:
                raise MeshFileError(f"{link} is a link to {name!r}, which {place.name} lacks")
        raise MeshFileError(f"{link} is a link that leads round in a circle")


class Data:
    """A node's data set, whose axes are the standard's in reverse. It may have none."""

    def __init__(self, data_set: Any) -> None:
        self.id, shape = data_set, None if data_set is None else data_set.shape
        self.shape: tuple[int, ...] = (0,) if shape is None else shape
        self.dtype: np.dtype = np.dtype("i1") if shape is None else data_set.dtype
        self.size = prod(self.shape)
        if self.size > _FEW:
            require_stored(h5py.Dataset(data_set))


class Node:
    """`path` names it in messages, from its base down."""

    def __init__(self, tree: Tree, group: Any, place: Location, name: str, path: str) -> None:
        if not (label := _attribute(group, b"label")):
            group, place = tree.followed(group, place, path)
        self.label = label or _attribute(group, b"label")
        self.name, self.path = name, path
        self._tree, self._group, self._place = tree, group, place

    @property
    def root(self) -> Node:
        return self._tree.root

    def fault(self, what: str) -> MeshFileError:
        return MeshFileError(f"{self.path} {what}")

    @cached_property
    def children(self) -> dict[str, Node]:
        """In the order in which they were written, if the file keeps that."""
        found = {}
        with reporting_damage():
            for key in self._keys:
                if key[:1] == b" ":  # the mapping's own data sets
                    continue
                if isinstance(group := h5py.h5o.open(self._group, key), h5py.h5g.GroupID):
                    path = f"{self.path}/{(name := text_of(key).strip())}".lstrip("/")
                    found[name] = Node(self._tree, group, self._place, name, path)
        return found

    @cached_property
    def _keys(self) -> list[bytes]:
        with reporting_damage():
            return list(self._group)

    def names(self) -> list[str]:
        """Of its children, without looking at them."""
        return [text_of(key).strip() for key in self._keys]

    def labelled(self, *labels: str) -> list[Node]:
        return [child for child in self.children.values() if child.label in labels]

    def first(self, label: str) -> Node | None:
        return next(iter(self.labelled(label)), None)

    def child(self, name: str) -> Node:
        if name not in self.children:
            raise self.fault(f"has no {name}")
        return self.children[name]

    @cached_property
    def data(self) -> Data:
        with reporting_damage():
            try:
                return Data(h5py.h5d.open(self._group, b" data"))
            except KeyError:
                return Data(None)

    @cached_property
    def plain_bytes(self) -> tuple[Location, int] | None:
        """The file and the position of its data, if that is one run in this machine's order."""
        data = self.data
        with reporting_damage():
            start = data.id.get_offset() if data.size and data.dtype.isnative else None
            if start is None or data.id.get_storage_size() != data.size * data.dtype.itemsize:
                return None
            is_here = data.id.fileno == self._tree.fileno(self._place)
        return (self._tree.source(self._place), start) if is_here else None

    @property
    def is_numeric(self) -> bool:
        """Text is stored as bytes."""
        return self.data.dtype.kind in "iuf" and 1 < self.data.dtype.itemsize <= 8

    def values(self) -> np.ndarray:
        out = np.empty(self.data.shape, self.data.dtype)
        with reporting_damage():
            if out.size:
                self.data.id.read(h5py.h5s.ALL, h5py.h5s.ALL, out)
        return np.atleast_1d(out)

    def integers(self, least: int) -> list[int]:
        """A few, flat."""
        values = self.values()
        if values.dtype.kind not in "iu" or values.size < least:
            raise self.fault(f"must hold {least} integers, and has {values.size} of {values.dtype}")
        return values.ravel().tolist()

    def text(self) -> str:
        return _text(self.values())

    def texts(self) -> list[str]:
        """A table of names, with those in its last axis."""
        values = self.values()
        width = values.shape[-1] if values.ndim > 1 or values.itemsize > 1 else 32
        flat = values.ravel()
        return [_text(flat[at : at + width]) for at in range(0, len(flat), max(width, 1))]

    def text_of(self, label: str) -> str:
        """That of its child with this label, if any."""
        return child.text() if (child := self.first(label)) else ""
