"""`score`: the sums of each part's fields, joined over its chunks and over the ranks."""

import os
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp import io
from meshdp.core.cells import INTERIOR, DomainBase, MeshBase
from meshdp.core.comm import SOLO, Group, group_of
from meshdp.core.fields import Key, KeyPath, as_paths, key_name, short_key
from meshdp.core.files import Url
from meshdp.errors import MeshKeyError, MeshTypeError
from meshdp.metrics._sums import Score, Sums, row_weights, sums_of
from meshdp.sampling import paired, shared_fields

Table = dict[tuple[str, KeyPath], Sums]  # by part and field


class Scores(dict[Key, Score]):
    """A `Score` for each field's key.

    That of a domain's field is the interior's. If the interior lacks the field, or has only zeros
    as it does of a wall's shear, it is that of all boundaries together.

    Attributes
    ----------
    parts : dict
        A domain's scores by the part's name, and then by key. Empty for a lone mesh.
    boundaries : dict
        Those of all its boundaries together, by key.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, dict[Key, Score]] = {}
        self.boundaries: dict[Key, Score] = {}

    def __missing__(self, key: Key) -> Score:
        if short_key(key) in self:
            return self[short_key(key)]
        raise MeshKeyError(f"no score of {key!r}: there are {', '.join(map(key_name, self))}")


def score(
    predicted: Any,
    truth: Any,
    fields: Key | Iterable[Key] | None = None,
    *,
    data_source: str | None = None,
    device_mesh: DeviceMesh | None = None,
    **reading: Any,
) -> Scores:
    """The errors of a prediction's fields, weighted by the cells' measures.

    Parameters
    ----------
    predicted, truth : Mesh, DomainMesh or path
        With the same cells, or the call raises. One may be a reordered or split form of the other,
        or a subsample of it, as `source_cell` and `source_point` tell. A predicted cloud is carried
        to the truth's mesh by `transfer_fields`. Of domains, the parts that both have count.
    fields : list of keys, optional
        By default all that both have, but for labels, measures, normals and positions.
    data_source : "points", "cells" or None
        None takes the rows on which both have a field, or else those that the solver wrote.
    device_mesh : DeviceMesh, optional
        The ranks that share the work on paths.
    **reading
        For a path of the truth: `time`, `region`, `patches`, `interior` or `layout`, as in
        `read_domain`.

    Returns
    -------
    Scores
        `result[key]` has `relative_l2`, `relative_l1`, `mean_absolute`, `max_absolute` and `r2`.
        They are summed in float64, and are the same on every rank. A subsample's weights count, and
        a point has its share of its cells. Differentiable.
    """
    fields = None if fields is None else as_paths(fields)
    given = [x for x in (predicted, truth) if isinstance(x, (MeshBase, DomainBase))]
    if reading and not _is_path(truth):
        raise MeshTypeError(f"{', '.join(reading)} is only for a truth that is given by its path")
    if _is_path(predicted) and _is_path(truth):
        group = group_of(device_mesh)
        pairs = io.paired_chunks(
            predicted, truth, device_mesh, fields=fields, data_source=data_source, **reading
        )
    else:
        group, dm = SOLO, given[0].device_mesh if given else None
        predicted = io.read_run(predicted, dm, fields) if _is_path(predicted) else predicted
        truth = io.read_run(truth, dm, fields, **reading) if _is_path(truth) else truth
        pairs = paired(predicted, truth, fields, data_source)
    table = _summed(pairs, group, fields, data_source)
    for key in fields or [()]:
        if all(path[: len(key)] != key for _, path in table):
            what = f"the field {key_name(key)}" if key else "a field to compare"
            raise MeshKeyError(f"the meshes don't both have {what}")
    return _scores(table)


def _is_path(x: Any) -> bool:
    return isinstance(x, (str, os.PathLike, Url))


def _summed(
    pairs: Iterator[tuple[str, Any, Any]],
    group: Group,
    fields: list[KeyPath] | None,
    data_source: str | None,
) -> Table:
    """All ranks have the sums of a sharded pair. Those of a dense one are this rank's alone."""
    shared: Table = {}
    own: Table = {}
    failure = None
    for name, predicted, truth in pairs:  # to its end, since it may need every rank
        if failure is not None and not truth.is_sharded:
            continue
        try:
            sums = _sums_by_field(name, predicted, truth, fields, data_source)
            _add(shared if truth.is_sharded else own, sums)
        except Exception as error:
            if truth.is_sharded or group.size == 1:
                raise
            failure = error
    group.raise_any(failure)
    if group.size == 1:
        return shared | own
    for table in group.all_gather_objects({key: x.to("cpu") for key, x in own.items()}):
        _add(shared, {key: x.to(group.device) for key, x in table.items()})
    return shared


def _sums_by_field(
    name: str, predicted: Any, truth: Any, fields: list[KeyPath] | None, data_source: str | None
) -> Table:
    chosen = shared_fields(predicted, truth, fields, data_source)
    weights = {source: row_weights(truth, source) for source in sorted({*chosen.values()})}
    return {
        (name, path): sums_of(predicted, truth, path, source, weights[source])
        for path, source in chosen.items()
    }


def _add(table: Table, more: Table) -> None:
    for key, sums in more.items():
        table[key] = table[key].joined(sums) if key in table else sums


def _scores(table: Table) -> Scores:
    result = Scores()
    for (name, path), sums in table.items():
        if name:
            result.parts.setdefault(name, {})[short_key(path)] = sums.score()
    for path in sorted({path for _, path in table}):
        key, held = short_key(path), {n: x for (n, p), x in table.items() if p == path}
        inside = held.pop("", None) or held.pop(INTERIOR, None)
        if held:
            result[key] = result.boundaries[key] = reduce(Sums.joined, held.values()).score()
        if inside and not (held and inside.squares == 0):
            result[key] = inside.score()
    return result
