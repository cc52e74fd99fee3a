"""Taking a batch apart, so that nothing joins its samples."""

from collections.abc import Callable
from typing import Any

import torch

from meshdp.core.cells import (
    A,
    B,
    DomainBase,
    MeshBase,
    cell_rows,
    map_parts,
    parts_of,
    rebuilt,
    record_of,
    with_record,
)
from meshdp.core.fields import NonTensorData, entries, is_non_tensor, leaves
from meshdp.core.rows import first_column
from meshdp.errors import MeshValueError
from meshdp.fields import ROW_GROUPS
from meshdp.geometry import sample_ids
from meshdp.transformations._distribution import rebalance
from meshdp.transformations._merge import merge, united_record
from meshdp.transformations._slices import points_sliced


def _own_values(batch: Any, number: int) -> dict:
    """A sample's global data. Lists of ids that were joined end to end stay whole."""
    n, found = record_of(batch).n_samples, {}
    for path, x in entries(batch.global_data):
        if is_non_tensor(x):
            is_listed = isinstance(x.data, list) and len(x.data) == n
            found[path] = NonTensorData(x.data[number]) if is_listed else x
        else:
            found[path] = x[number] if x.shape[:1] == (n,) else x
    return found


def _sample(batch: Any, number: int) -> Any:
    values = _own_values(batch, number)
    if isinstance(batch, DomainBase):
        parts = map_parts(batch, lambda _, part: _sample(part, number))
        return parts.with_data(values)
    record = record_of(batch)
    part = points_sliced(batch, sample_ids(batch, "point_data") == number)
    data = {g: getattr(part, g).exclude("batch") for g in ROW_GROUPS}
    return rebalance(rebuilt(part, global_data=values, record=record._replace(n_samples=0), **data))


def unbatch(batch: A) -> list[A]:
    """The samples that `collate_meshes` joined, in even shards, each with its own global data.

    Fields that hold ids keep the offsets that collating gave them. Differentiable.
    """
    if not isinstance(batch, (MeshBase, DomainBase)) or not record_of(batch).n_samples:
        raise MeshValueError("unbatch takes a batch, as collate_meshes and MeshLoader give")
    return [_sample(batch, number) for number in range(record_of(batch).n_samples)]


def numbered(mesh: B, number: int) -> B:
    """With the field "batch" on its points and its cells."""
    mesh = rebuilt(mesh)
    for data, rows in ((mesh.point_data, mesh.points), (mesh.cell_data, cell_rows(mesh))):
        data["batch"] = torch.full_like(first_column(rows), number, dtype=torch.int64)
    return mesh


def _stacked_values(batch: Any, samples: list[Any]) -> dict:
    """The batch's global data, with each sample's tensor where those were stacked."""
    before, held = dict(entries(batch.global_data)), [dict(leaves(x.global_data)) for x in samples]
    return before | {
        path: torch.stack([each[path] for each in held])
        for path, x in held[0].items()
        if x is not before.get(path)
    }


def _joined(batch: Any, samples: list[Any]) -> Any:
    values = _stacked_values(batch, samples)
    if isinstance(batch, DomainBase):
        each = [parts_of(domain) for domain in samples]
        parts = map_parts(batch, lambda name, part: _joined(part, [x[name] for x in each]))
        return with_record(parts.with_data(values), united_record([record_of(x) for x in samples]))
    whole = merge((numbered(x, i) for i, x in enumerate(samples)), global_data_strategy="first")
    record = record_of(whole)._replace(n_samples=len(samples))
    return rebuilt(whole, global_data=values, record=record)


def each_sample(mesh: A, fn: Callable[[A, int], A]) -> A:
    """`fn(mesh, 0)`, or for a batch the batch of `fn(sample, its number)`."""
    if not record_of(mesh).n_samples:
        return fn(mesh, 0)
    return _joined(mesh, [fn(sample, number) for number, sample in enumerate(unbatch(mesh))])
