"""What a volume may hold beside its cells: its patches and their conditions, and face fields.

These follow a mesh by themselves only while its cells stay. An operation that renumbers or joins
cells hands them on with `meshdp.faces`, and any other leaves them behind, so they are never stale.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

from torch import Tensor

from meshdp.core.cells.polytopes import Connectivity, map_cells, placed_cells
from meshdp.core.comm import Group
from meshdp.core.fields import KeyPath, TensorDict, leaves
from meshdp.core.rows import Layout
from meshdp.core.tensor import layout_of, place

Map = Callable[[Tensor], Any]


@dataclass(frozen=True, eq=False)
class FaceSet:
    """Faces of a mesh, each wound as its owner's side is. Nothing writes to the tensors.

    `other` is the cell across an inner face. Among a `Rim`'s faces it is the row of the matching
    face on the other half of a cyclic patch. It is -1 where there is none.
    """

    cells: Any  # `Connectivity`, in the mesh's own point ids
    owner: Tensor
    other: Tensor
    patch_id: Tensor

    def __len__(self) -> int:
        return len(self.owner)

    def __bool__(self) -> bool:
        return True

    @property
    def layout(self) -> Layout:
        return layout_of(self.owner)

    def mapped(self, fn: Map, cells: Connectivity | None = None) -> FaceSet:
        cells = map_cells(self.cells, fn) if cells is None else cells
        return FaceSet(cells, fn(self.owner), fn(self.other), fn(self.patch_id))

    def placed(self, layout: Layout) -> FaceSet:
        return self.mapped(lambda x: place(x, layout), placed_cells(self.cells, layout))


class Rule(IntEnum):
    """What a boundary face makes of the cell values. These numbers are stored."""

    GIVEN = 0  # nothing: it has its own value
    CELL = 1
    MIRROR = 2  # the mean of its cell's value and the mirror image of that
    WEDGE = 3  # its cell's value, turned from the middle of the wedge to its side
    CYCLIC = 4  # the value between its cell and that of its other half


class Condition(NamedTuple):
    """One field's, with a row for each face of the rim.

    A face's value is `fraction * value + (1 - fraction) * (rule(cells) + slope * depth)`, where the
    depth is from its cell's centroid, along its normal. Both are 0 by default, and a face whose
    rule is `GIVEN` has its `value`.
    """

    rule: Tensor  # uint8
    value: Tensor
    fraction: Tensor | None = None
    slope: Tensor | None = None

    def mapped(self, fn: Map) -> Condition:
        return Condition._make(None if x is None else fn(x) for x in self)


@dataclass(frozen=True, eq=False)
class Rim:
    """A solver's boundary faces in the order of its file, and the conditions of the cell fields.

    A condition belongs to one tensor, its holder. So a field that is assigned anew has none.
    """

    faces: FaceSet
    patch_names: list[str]
    patch_types: Mapping[str, str]
    conditions: Mapping[KeyPath, Condition] = field(default_factory=dict)
    axes: Tensor | None = None  # for each face: its wedge's middle normal, or its cyclic's axis
    holders: Mapping[KeyPath, Tensor] = field(default_factory=dict)

    def held_in(self, data: TensorDict) -> Rim:
        """With the conditions of those holders that these fields have, under their keys there."""
        paths = {id(x): path for path, x in self.holders.items()}
        held = {path: x for path, x in leaves(data) if id(x) in paths} if paths else {}
        conditions = {path: self.conditions[paths[id(x)]] for path, x in held.items()}
        return replace(self, conditions=conditions, holders=held)

    def bound_to(self, data: TensorDict) -> Rim:
        """With each condition held by the field that has its key."""
        held = {path: x for path, x in leaves(data) if path in self.conditions}
        return replace(
            self, conditions={path: self.conditions[path] for path in held}, holders=held
        )

    def mapped(self, fn: Map, faces: FaceSet | None = None) -> Rim:
        """With `fn` of each tensor, but for the faces' if those are given."""
        return replace(
            self,
            faces=self.faces.mapped(fn) if faces is None else faces,
            conditions={path: x.mapped(fn) for path, x in sorted(self.conditions.items())},
            axes=None if self.axes is None else fn(self.axes),
        )

    def on(self, group: Group) -> Rim:
        """In even shards on these ranks."""
        if self.faces.layout == (even := Layout.even(group, len(self.faces))):
            return self
        return self.mapped(lambda x: place(x, even), self.faces.placed(even))


class FaceFields(NamedTuple):
    """All faces: the inner ones, then those of the rim, and then any others on the boundary."""

    faces: FaceSet
    data: Any  # a TensorDict, once a mesh has it
