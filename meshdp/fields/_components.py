"""Vectors that a format stores as one field for each component, under standard names."""

import re
from typing import Any

from meshdp.core.cells import fields_of, record_of
from meshdp.core.fields import KeyPath, Traits

# The end of a vector's name in CGNS, Fluent and SU2, in lower case and with nothing between words.
_KINDS = {
    "vorticity": "axial",
    "coordinate": "position",
    "normal": "normal",
    **dict.fromkeys(
        ("velocity", "momentum", "displacement", "acceleration", "force", "massflux"), "vector"
    ),
    **dict.fromkeys(("skinfriction", "skinfrictioncoefficient", "wallshear"), "vector"),
    "tauwall": "vector",
}
# Those of Volcano's solver, with the axes inside the name, and of Charles, which numbers them.
_INSIDE = re.compile(r"(velocity|vorticity|cf)x(avg)?")
_NUMBERED = re.compile(r"(.*\()0(\)+)")
_STRESS = re.compile(r"(reynoldsstress)xx(avg)?")
_SYMMETRIC = "xx", "yy", "zz", "xy", "yz", "xz"


def _fellows(name: str) -> tuple[str, list[str]]:
    """For the name of an x component: the vector's name, and those of all three."""
    if name == "nx":  # PLY's
        return "normal", ["nx", "ny", "nz"]
    if found := _INSIDE.fullmatch(name):
        whole = "skinfriction" if found[1] == "cf" else found[1]
        return whole, [found[1] + axis + (found[2] or "") for axis in "xyz"]
    if found := _NUMBERED.fullmatch(name):
        return found[1], [found[1] + axis + found[2] for axis in "012"]
    if name[:2].lower() in ("x_", "x-", "x "):
        return name[2:], [axis + name[1:] for axis in ("XYZ" if name[0] == "X" else "xyz")]
    if name[-1:] == "X" or name[-2:] in ("_x", "-x"):
        return name[:-1], [name[:-1] + axis for axis in ("XYZ" if name[-1] == "X" else "xyz")]
    return "", []


def component_sets(holder: Any, group: str) -> list[tuple[list[KeyPath], str]]:
    """The keys and kind of each such vector or tensor. A plane flow's vectors may have two."""
    known, found = record_of(holder).table(group), []
    scalars = {
        path: x.shape
        for path, x, traits in fields_of(holder, group)
        if traits.kind == "scalar" and known.get(path, Traits()).kind is None
    }
    for path in scalars:
        if holder.n_spatial_dims == 3 and (stress := _STRESS.fullmatch(path[-1])):
            paths = [(*path[:-1], stress[1] + axes + (stress[2] or "")) for axes in _SYMMETRIC]
            found += [(paths, "tensor")] * all(scalars.get(p) == scalars[path] for p in paths)
        whole, names = _fellows(path[-1])
        word = "".join(letter for letter in whole.lower() if letter.isalpha())
        paths = [(*path[:-1], name) for name in names[: holder.n_spatial_dims]]
        held = [p for p in paths if scalars.get(p) == scalars[path]]
        if len(held) > 1 and held == paths[: len(held)]:
            found += [(held, kind) for end, kind in _KINDS.items() if word.endswith(end)][:1]
    return found
