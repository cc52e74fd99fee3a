"""`meshdp score`."""

import sys
from collections.abc import Sequence
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp import io, metrics
from meshdp.cli._forces import check_scales, loads_on, wall_names
from meshdp.cli._report import Table, one_line
from meshdp.cli._score_tables import ERRORS, as_csv, over_runs, parity_plot, rows_of
from meshdp.cli._sources import named_runs
from meshdp.cli._steps import FileName, keys_in, name_of, progress, reading_options
from meshdp.core import warn
from meshdp.core.cells import DomainBase
from meshdp.core.comm import group_of
from meshdp.core.files import Location, check_target, located, write_whole
from meshdp.errors import MeshError, MeshValueError, RankError
from meshdp.mesh import DomainMesh
from meshdp.sampling import paired
from meshdp.transformations import merge_boundaries, select_patches
from meshdp.visualization import check_output

_MOST_NAMED = 5


def _is_one_run(path: Location) -> bool:
    """A path that doesn't exist is a pattern if it looks like one."""
    if not path.exists():
        return not any(sign in str(path) for sign in "*?[")
    return not path.is_dir() or io.is_readable(path)


def _runs(predicted: Location, truth: Location, by_layout: bool) -> list[dict[str, Any]] | None:
    """Each side's by name, or None for two files."""
    if _is_one_run(predicted) and (by_layout or _is_one_run(truth)):
        return None
    if _is_one_run(predicted) or (_is_one_run(truth) and not by_layout):
        raise MeshValueError(
            f"give two files or two folders of runs: only one of {predicted} and {truth} is a mesh"
        )
    sides = [named_runs(predicted, None, False), named_runs(truth, None, by_layout)]
    if not sides[0].keys() & sides[1].keys():
        ours, theirs = (_some(list(side)) for side in sides)
        raise MeshValueError(f"no run has a partner: the predictions are {ours}, not {theirs}")
    return sides


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def _keys(source: Any, dm: DeviceMesh | None, names: Sequence[str], reading: dict) -> list:
    is_folder = "layout" in reading
    return [tuple(x.split("/")) for x in names] if is_folder else keys_in(source, dm, names)


def _walls_of_both(
    predicted: Any, truth: Any, dm: DeviceMesh | None, keys: list, on: str | None, reading: dict
) -> list[Any]:
    """The truth's walls, with the predicted fields and with the true ones."""
    ours, theirs = io.read_pair(predicted, truth, dm, keys, **reading | {"interior": False})
    for path, mesh in ((predicted, ours), (truth, theirs)):
        if not isinstance(mesh, DomainBase) and mesh.codimension == 0:
            raise MeshValueError(f"forces need the walls, and {path} is read as a volume alone")
    walls = None if reading.get("patches") else wall_names(theirs, False)
    pairs = {name: sides for name, *sides in paired(ours, theirs, keys, on)}
    if isinstance(theirs, DomainBase):
        walls = walls or theirs.boundary_names
        if isinstance(ours, DomainBase) or pairs.keys() <= {*theirs.boundary_names}:
            held = [name for name in walls if name in pairs] or list(pairs)
            domains = (DomainMesh(None, {name: pairs[name][i] for name in held}) for i in (0, 1))
            pairs = {"": [merge_boundaries(domain) for domain in domains]}
    (sides,) = pairs.values()
    if lacking := [name for name in walls or () if name not in sides[1].patch_names]:
        raise MeshValueError(
            f"the prediction lacks the walls {_some(lacking)}: choose the others with --patches"
        )
    is_all = walls is None or {*walls} == {*sides[1].patch_names}
    return sides if is_all else [select_patches(side, walls or ()) for side in sides]


def _compared_loads(walls: list[Any], keys: list, loading: dict) -> dict[str, Any]:
    """The coefficients, or without their scales the components of the force."""
    ours, theirs = (loads_on(mesh, None, keys, **loading) for mesh in walls)
    kind = "coefficients" if "coefficients" in theirs else "forces"
    guesses, truths = (
        x.get("coefficients") or dict(zip(("force_x", "force_y", "force_z"), x["force"]))
        for x in (ours, theirs)
    )
    rows = {
        name: {"predicted": guesses[name], "true": true, "error": guesses[name] - true}
        for name, true in truths.items()
    }
    return {kind: Table(rows, ("predicted", "true", "error"))}


def _listed(scores: dict) -> Table:
    rows = {
        name_of(key): {name: x.tolist() for name, x in found._asdict().items()}
        for key, found in scores.items()
    }
    return Table(rows, ERRORS)


def _scored(
    predicted: Any,
    truth: Any,
    dm: DeviceMesh | None,
    fields: Sequence[str] | None,
    loads: list[str],
    reading: dict,
    loading: dict,
) -> dict[str, Any]:
    progress(dm, f"scoring {predicted}")
    result, on = {}, loading.get("on")
    if loads:  # first, as they are quick and have more to be refused for
        keys = _keys(truth, dm, loads, reading)
        walls = _walls_of_both(predicted, truth, dm, keys, on, reading)
        result = _compared_loads(walls, keys, loading)
        del walls
    chosen = None if fields is None else _keys(truth, dm, fields, reading)
    scores = metrics.score(predicted, truth, chosen, data_source=on, device_mesh=dm, **reading)
    found: dict[str, Any] = {"fields": _listed(scores)}
    if len(scores.parts) > 1:
        found["boundaries"] = _listed(scores.boundaries)
    if scores.parts:
        found["parts"] = {name: _listed(own) for name, own in scores.parts.items()}
    return found | result


def score(
    source: FileName,
    truth: FileName,
    dm: DeviceMesh | None = None,
    *,
    fields: Sequence[str] | None = None,
    pressure: str | None = None,
    shear: str | None = None,
    layout: FileName | None = None,
    interior: bool = True,
    csv: FileName | None = None,
    plot: FileName | None = None,
    overwrite: bool = False,
    **loading: Any,
) -> dict[str, Any]:
    """The errors of a prediction's fields and loads, or a table of them for a folder of runs.

    A run that fails is reported at once and left out. The result's "failed" lists those.
    """
    group, sides = group_of(dm), (located(source), located(truth))
    reading = reading_options(loading) | {"layout": layout}
    reading = {name: x for name, x in reading.items() if x is not None and x is not False}
    reading |= {} if interior else {"interior": False}
    scales = [loading.get(name) for name in ("speed", "area", "length")]
    check_scales(*scales)
    if pressure is None and (shear is not None or scales[0] is not None):
        raise MeshValueError("forces and their coefficients need --pressure")
    loads = [name for name in (pressure, shear) if name is not None]
    if csv:
        group.once(lambda: check_target(located(csv), overwrite))
    if plot:
        group.once(lambda: check_output(plot, overwrite))
    runs = group.once(lambda: _runs(*sides, layout is not None))

    def scored(predicted: Any, true: Any) -> dict[str, Any]:
        return _scored(predicted, true, dm, fields, loads, reading, loading)

    if runs is None:
        result = scored(*sides)
        found = {sides[0].name: result}
    else:
        found, result = _each_run(runs[0], runs[1], scored, dm)
    table = rows_of(found)
    if runs is not None:
        result = {"runs": table} | over_runs(found) | result
    if csv and found:
        group.once(lambda: write_whole(located(csv), as_csv(table), overwrite))
        result = result | {"csv": str(csv)}
    if plot and found:
        kind = located(plot).suffix[1:].lower()
        group.once(lambda: write_whole(located(plot), parity_plot(found, kind), overwrite))
        result = result | {"plot": str(plot)}
    return result


def _each_run(
    ours: dict[str, Any], theirs: dict[str, Any], scored: Any, dm: DeviceMesh | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The runs' scores, and what was left out."""
    group, found, failed = group_of(dm), {}, {}
    alone = {
        "without_truth": [name for name in ours if name not in theirs],
        "without_prediction": [name for name in theirs if name not in ours],
    }
    for what, names in alone.items():
        if names:
            warn(f"these runs have no {what.partition('_')[2]}, and are left out: {_some(names)}")
    for name in (name for name in theirs if name in ours):
        try:
            found[name] = scored(ours[name], theirs[name])
        except RankError:
            raise
        except MeshError as error:  # which all ranks raise, so they stay in step
            failed[name] = one_line(error)
            if group.rank == 0:
                print(f"meshdp: skipping {name}: {failed[name]}", file=sys.stderr, flush=True)
    return found, {"n_runs": len(found)} | alone | {"failed": failed}
