"""`meshdp curate`."""

import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from tqdm import tqdm

from meshdp import io
from meshdp.cli._curated import STATISTICS, Job, OutOfReachError
from meshdp.cli._prep import prepared, prepared_on_disk
from meshdp.cli._report import one_line
from meshdp.cli._sources import named_runs, top_of
from meshdp.cli._statistics import chosen_moments, key_of, moments_of, statistics_of
from meshdp.cli._steps import FileName, keys_in
from meshdp.cli._walls import wall_names, with_own_wall_distances, with_wall_distances
from meshdp.core import warn
from meshdp.core.cells import INTERIOR, DomainBase, parts_of, record_of, with_record
from meshdp.core.comm import group_of
from meshdp.core.fields import find, missing_key
from meshdp.core.files import Location, located, watching
from meshdp.errors import MeshError, MeshFileError, RankError
from meshdp.io import streams
from meshdp.mesh import DomainMesh
from meshdp.transformations import without_empty_patches


def _read(path: Location, dm: DeviceMesh | None, options: dict[str, Any], work: streams.Run) -> Any:
    reading = {name: options[name] for name in ("manifold_dim", "patches", "time", "region")}
    reading |= {"dtype": options["dtype"] and getattr(torch, options["dtype"])}
    fields, layout = options["fields"], options["layout"]
    if layout is None and options["interior"] and not group_of(dm).once(lambda: io.has_parts(path)):
        keys = fields and keys_in(path, dm, fields)  # type: ignore[arg-type]
        return io.start_read(path, dm, fields=keys, stand_in=work.stand_in, **reading)()  # type: ignore[arg-type]
    if layout is None and options["interior"]:
        work.require_room_for(path, region=options["region"])
    reading |= {"interior": options["interior"], "stand_in": work.stand_in if layout else None}
    return io.start_domain(path, dm, layout, fields=fields and [*map(key_of, fields)], **reading)()


def _prepared_run(
    path: Location, dm: DeviceMesh | None, options: dict[str, Any], work: streams.Run
) -> Any:
    """A part at a time, each of which is freed as its result is made."""
    run = work.read(partial(_read, path, dm, options, work))
    parts, shared = parts_of(run), run.global_data if isinstance(run, DomainBase) else None
    record = record_of(run)
    if shared is not None and not options["patches"]:
        parts = parts_of(without_empty_patches(run))
    del run
    labels, walls = [key_of(name) for name in options["labels"]], wall_names(parts, options)
    for key in labels:
        if all(find(part.cell_data, key) is None for part in parts.values()):
            raise missing_key(
                key, {f"{n} cell_data".strip(): x.cell_data for n, x in parts.items()}
            )
    for name in list(parts):
        own = [key for key in labels if find(parts[name].cell_data, key) is not None]
        if name in work.flats:
            parts[name] = prepared_on_disk(work, name, own, options["point_fields"])
            continue
        how = options["split"], options["point_fields"]
        parts[name] = prepared(partial(parts.pop, name), lambda _: None, own, *how)[0]
    if shared is None:
        return with_own_wall_distances(parts[""], options["walls"])
    if walls:
        parts[INTERIOR] = with_wall_distances(parts, walls, work)
    return with_record(DomainMesh(parts.pop(INTERIOR, None), parts, shared), record)


def _admitted(path: Location, options: dict[str, Any]) -> dict[str, Any]:
    """A run's row of the tables. Raises if its solver hasn't finished."""
    fields = options["fields"] and [*map(key_of, options["fields"])]
    if fault := io.missing_results(path, options["layout"], options | {"fields": fields}):
        raise MeshFileError(f"{path}: {fault}")
    return io.table_values(path, options["tables"])


def _write_statistics(
    job: Job, keys: Sequence[str] | None, names: Sequence[str] | None
) -> list[str]:
    """Of all the results in the folder. Gives the fields that have some."""
    moments, vectors = {}, []
    for name, parts in job.sums().items():
        try:
            moments[name] = chosen_moments(parts, keys, names)
        except MeshError as error:
            warn(f"{name}.mdp doesn't count in the statistics: {error}")
        else:
            vectors += [x for part in parts.values() for x in part.get("vectors", ())]
    if (transform := statistics_of(moments, vectors, names)) is None:
        job.drop_statistics()
        return []
    transform.save(job.target / STATISTICS, overwrite=True)  # type: ignore[arg-type]
    return ["/".join(path) for path in transform.keys]


def curate(
    source: FileName,
    target: FileName,
    dm: DeviceMesh | None = None,
    *,
    overwrite: bool = False,
    keep_deleted: bool = False,
    normalize: Sequence[str] | None = None,
    normalize_parts: Sequence[str] | None = None,
    memory: int | None = None,
    **given: Any,
) -> dict[str, Any]:
    """Prep each run into `target`, unless an earlier job has, and write their statistics.

    A run that fails is reported at once and left out. The result's "failed" lists those. The
    statistics are of all that `target` then holds, whichever job made it.
    """
    group, folder, began = group_of(dm), located(target), time.monotonic()
    options = dict.fromkeys(
        (
            "layout",
            "tables",
            "fields",
            "dtype",
            "manifold_dim",
            "patches",
            "time",
            "region",
            "walls",
        )
    )
    options |= {"interior": True, "split": False, "point_fields": True, "labels": ()} | given
    if (layout := options["layout"]) is not None:
        options["layout"] = group.once(lambda: io.checked_layout(layout))
    runs = group.once(lambda: named_runs(located(source), folder, layout is not None))
    top = group.once(lambda: top_of(located(source), layout is not None).absolute())
    job = Job(top, folder, options, overwrite)
    group.once(lambda: job.open(list(runs)))
    set_aside = group.once(lambda: job.review(runs, keep_deleted))

    def make(name: str, path: Location, record: dict, values: dict[str, Any]) -> dict[str, Any]:
        """Write a run with these global values, and give the moments of each part."""
        with streams.workshop_for(output := job.output(name), group, job.options) as shop:
            work = streams.Run(shop, output, memory, may_stream=not options["split"])
            run = _prepared_run(path, dm, options, work)
            run = io.with_values(run, values, options["dtype"] and getattr(torch, options["dtype"]))
            parts = {part: moments_of(mesh, work, part) for part, mesh in parts_of(run).items()}
            chosen_moments(parts, normalize, normalize_parts)  # a run that has diverged is bad
            group.once(lambda: job.note(name, record))
            work.write(run, overwrite=True)
        return parts

    def finish(name: str, path: Location) -> tuple[dict, bool]:
        record = group.once(lambda: job.begin(name, path))
        if is_old := "parts" in record:
            return record, is_old
        with watching(path.parent, group.rank == 0) as watch:
            values = group.once(lambda: _admitted(path, options))
            record = record | {"parts": make(name, path, record, values)}
        inputs = watch.of_all_ranks(group)
        group.once(lambda: job.finish(name, record | {"inputs": inputs}))
        return record, is_old

    failed, n_old, n_cells = {}, 0, 0
    is_shown = group.rank == 0 and sys.stderr.isatty()
    with tqdm(runs.items(), "meshdp curate", unit="run", disable=not is_shown) as bar:
        for name, path in bar:
            bar.set_postfix_str(name)
            try:
                record, is_old = finish(name, path)
                chosen_moments(record["parts"], normalize, normalize_parts)
            except Exception as error:
                # Only our own errors are sure to be raised on all ranks, which stay in step.
                if isinstance(error, RankError) or (
                    group.size > 1 and not isinstance(error, MeshError)
                ):
                    raise
                said = "; ".join([str(error) or repr(error), *getattr(error, "__notes__", ())])
                failed[name] = one_line(said)
                if group.rank == 0:
                    bar.write(f"meshdp: skipping {name}: {failed[name]}", sys.stderr)
                if not isinstance(error, OutOfReachError):
                    group.once(partial(job.set_aside, name))
            else:
                n_old += is_old
                n_cells += sum(part["n_cells"] for part in record["parts"].values())
    normalized = group.once(lambda: _write_statistics(job, normalize, normalize_parts))
    return {
        "output": str(target),
        "n_runs": len(runs),
        "n_curated": len(runs) - len(failed) - n_old,
        "n_done_before": n_old,
        "n_failed": len(failed),
        "n_cells": n_cells,
        "statistics": str(folder / STATISTICS) if normalized else None,
        "normalized": normalized,
        "set_aside": set_aside,
        "seconds": round(time.monotonic() - began, 1),
        "failed": failed,
    }
