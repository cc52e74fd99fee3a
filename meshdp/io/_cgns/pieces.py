"""A part as a piece, with the fields and the record that the chosen patches have."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from meshdp.core import warn
from meshdp.core.fields import Record
from meshdp.io._cgns.fields import traits_of_vector
from meshdp.io._cgns.parts import Part
from meshdp.io._pieces import Faces, Listing, Piece
from meshdp.transformations import matching_patches


def _chosen(part: Part, listing: Listing, patches: Sequence[str] | None) -> list[int]:
    if patches is None:
        return list(range(len(part.names)))
    return matching_patches(part.names, patches, listing.patch_groups)


def piece_of(part: Part, listing: Listing, patches: Sequence[str] | None, is_split: bool) -> Piece:
    """A field that only some patches have is NaN on the others, which drop it if they are split."""
    ids = {name: nth for nth, name in enumerate(dict.fromkeys(part.names))}
    groups = {key: [x for x in own if x in ids] for key, own in listing.patch_groups.items()}
    listing = replace(listing, patch_groups={key: own for key, own in groups.items() if own})
    chosen = _chosen(part, listing, patches)
    held: dict[str, set[tuple[str, str]]] = {}
    for nth in chosen:
        held.setdefault(part.names[nth], set()).update(part.held[nth])
    sides = {part.orientations[nth] for nth in chosen}
    record = Record(orientation=sides.pop() if len(sides) == 1 else None)
    data: dict[str, dict] = {"point": {}, "cell": {}}
    listing.lacking = {}
    for rows, fields in (("point", part.point_data), ("cell", part.cell_data)):
        for name, x in fields.items():
            lacking = {patch for patch, own in held.items() if (rows, name) not in own}
            if len(lacking) == len(held):
                continue
            data[rows][name] = x
            for patch in lacking:
                listing.lacking.setdefault(patch, []).append((f"{rows}_data", name))
            shown = (n for n in chosen if not (is_split and part.names[n] in lacking))
            if any((rows, name) not in part.held[nth] for nth in shown):
                warn(f"field {name!r} is NaN in the zones or patches that lack it")
            if x.shape[1:] == (3,) and x.is_floating_point():
                record = record.with_traits("cell_data", {(name,): traits_of_vector(name)})
    data["cell"]["patch_id"], cells = part.patch_ids, part.cells
    if len(ids) < len(part.names):
        data["cell"]["patch_id"] = torch.tensor([ids[name] for name in part.names])[part.patch_ids]
    faces = Faces(*(x.numpy() for x in (cells.face_counts, cells.faces.sizes, cells.faces.values)))
    corners, sizes = cells.corners.values, cells.corners.sizes
    is_table = len(sizes) > 0 and sizes.stride(0) == 0  # which spares assembly some checks
    return Piece(
        part.points,
        corners.view(len(sizes), -1) if is_table else corners,
        cells.types,
        sizes,
        faces if len(cells.faces) else None,
        data["point"],
        data["cell"],
        patch_names=list(ids),
        has_types=True,
        seams=tuple(part.seams),
        record=record,
        listing=listing,
    )
