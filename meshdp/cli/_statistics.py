"""The statistics of `meshdp curate`, from moments that are kept with each run as JSON."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from meshdp.cli._walls import WALL_DISTANCE
from meshdp.core import warn
from meshdp.core.cells import fields_of, record_of
from meshdp.core.fields import KeyPath, key_name
from meshdp.datapipes import (
    Moments,
    NormalizeMeshFields,
    add_moments,
    means_and_stds,
    vectors_in,
    where_it_lives,
)
from meshdp.errors import MeshKeyError, MeshValueError
from meshdp.fields import ROW_GROUPS
from meshdp.io import streams
from meshdp.mesh import AnyMesh
from meshdp.transformations import matching_patches


def key_of(name: str) -> KeyPath:
    return tuple(name.split("/"))


def _on_disk(work: streams.Run, name: str, path: KeyPath) -> Moments:
    """By NumPy, whose sums are the same for any number of threads."""
    flat = work.flats[name]
    array = flat.on_cells[path] if path in flat.on_cells else flat.on_points[path]
    n_rows, rounding = array.shape[0], torch.finfo(array.dtype).eps

    def of_tile(nth: int) -> dict:
        rows = array.read(streams.tile(nth, n_rows)).movedim(0, -1).double().contiguous().numpy()
        mean = rows[..., :1] + (rows - rows[..., :1]).mean(-1, keepdims=True)
        found = np.stack([mean[..., 0], np.square(rows - mean).sum(-1)])
        return {"": torch.from_numpy(found)[None]}

    step = f"the statistics of {key_name(path)}{streams.of_part(name)}"
    with np.errstate(all="ignore"):
        tiles = work.shop.step(step, streams.n_tiles(n_rows), of_tile)[""].read()
    each = (
        Moments(streams.tile(i, n_rows).n_rows, x[0], x[1], rounding) for i, x in enumerate(tiles)
    )
    return reduce(Moments.joined, each)


def moments_of(mesh: AnyMesh, work: streams.Run, name: str) -> dict[str, Any]:
    """Of each float field of a part, on the cells if it is there, as plain values. A collective."""
    fields, flat = [], work.flats.get(name)
    held = {own[0]: own for group in ROW_GROUPS for own in fields_of(mesh, group)}
    for path, x, traits in held.values():
        if x.is_floating_point() and len(x):
            rows = x.flatten(0, 1) if traits.is_timed else x
            n, mean, squares, rounding = _on_disk(work, name, path) if flat else Moments.of(rows)
            fields.append([path, n, mean.tolist(), squares.tolist(), rounding])
    plain = ("measure", "normal", "label")
    skipped = [
        p
        for group in ROW_GROUPS
        for p, _, x in fields_of(mesh, group)
        if x.kind in plain or x.is_geometry or p == (WALL_DISTANCE,)
    ]
    vectors = [paths for group in ROW_GROUPS for paths in vectors_in(mesh, group)]
    about = {"n_cells": (flat or mesh).n_cells, "patch_type": record_of(mesh).patch_type}
    return about | {"fields": fields, "skipped": skipped, "vectors": vectors}


def chosen_moments(
    parts: dict[str, Any], keys: Sequence[str] | None, names: Sequence[str] | None
) -> dict[KeyPath, Moments]:
    """One run's, over these of its parts. By default, no geometry or labels."""
    known = list(parts)
    chosen = (
        known
        if names is None or known == [""]
        else [known[i] for i in matching_patches(known, names)]
    )
    found: dict[KeyPath, list[tuple[str | None, Moments]]] = {}
    listed = [(part, tuple(path), rest) for part in chosen for path, *rest in parts[part]["fields"]]

    def is_under(path: KeyPath, key: str) -> bool:
        return f"{'/'.join(path)}/".startswith(f"{key}/")

    for key in keys or ():
        if not any(is_under(path, key) for _, path, _ in listed):
            held = ", ".join(sorted({key_name(path) for _, path, _ in listed})) or "none"
            raise MeshKeyError(f"no float field {key!r} to normalize: the run has {held}")
    for part, path, (n, *sums, rounding) in listed:
        skipped = map(tuple, parts[part].get("skipped", [["areas"], ["normals"], ["weight"]]))
        if path not in skipped if keys is None else any(is_under(path, key) for key in keys):
            mean, squares = (torch.tensor(x, dtype=torch.float64, device="cpu") for x in sums)
            if not squares.isfinite().all():
                raise MeshValueError(
                    f"field {key_name(path)}{f' of {part!r}' * bool(part)} has NaN or infinite "
                    "values. If that is as it should be, list only the others in --normalize"
                )
            own = Moments(n, mean, squares, rounding)
            found.setdefault(path, []).append((parts[part].get("patch_type"), own))
    moments: dict[KeyPath, Moments] = {}
    for path, each in found.items():
        for own in where_it_lives(each):
            add_moments(moments, path, own)
    return moments


def statistics_of(
    runs: dict[str, dict[KeyPath, Moments]], vectors: list, parts: Sequence[str] | None
) -> NormalizeMeshFields | None:
    """For the fields that all runs have alike, if there are any."""
    moments: dict[KeyPath, Moments] = {}
    for path in sorted(set().union(*runs.values())):
        shapes = {name: run[path].mean.shape for name, run in runs.items() if path in run}
        usual = next(iter(shapes.values()))
        if odd := [name for name in runs if shapes.get(name) != usual]:
            warn(f"field {key_name(path)} gets no statistics: {odd[0]} lacks it, or its shape")
        for run in runs.values() if not odd else ():
            add_moments(moments, path, run[path])
    statistics: Any = means_and_stds(moments, ([*map(tuple, paths)] for paths in vectors))
    return NormalizeMeshFields(None, "any", statistics=statistics, parts=parts) if moments else None
