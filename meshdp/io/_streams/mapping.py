"""`read_chunks` and `map_chunks`: every cell of a mesh that doesn't fit in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import checked_count
from meshdp.core.cells import record_of
from meshdp.core.comm import SOLO, group_of
from meshdp.core.fields import ID_KEYS, Key, KeyPath, TensorDict, key_name, leaves, needed_fields
from meshdp.core.files import Location, located
from meshdp.core.rows import stable_order, take_rows
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.io._pieces import nested
from meshdp.io._requests import checked_request
from meshdp.io._runs import Runs
from meshdp.io._streams.chunks import Chunks
from meshdp.io._streams.flat import XYZ, Flat, field_item, fields_in
from meshdp.io._streams.runs import stamp_of, temporary_workshop, watched, workshop_for
from meshdp.io._streams.sorting import Batch, Sorted, n_tiles
from meshdp.io._streams.writing import SUFFIXES, write_flats
from meshdp.io._write import check_writable
from meshdp.mesh import Mesh

_STEP = "predicting"
_ALIKE = 1e-3  # of a field's size, by which a GPU may give another result for the same input


def _checked_sizes(n_cells: Any, rings: Any) -> tuple[int, int | None]:
    n_rings = None if rings is None else checked_count(rings, "rings")
    return checked_count(n_cells, "n_cells", 1), n_rings


def read_chunks(
    path: str | os.PathLike,
    n_cells: int,
    *,
    rings: int | None = None,
    fields: Key | Iterable[Key] | None = None,
    dtype: torch.dtype | None = None,
    device: str | torch.device | None = None,
    part: str | None = None,
) -> Iterator[Mesh]:
    """Yield dense meshes of at most `n_cells` own cells, which together own each cell once.

    Parameters
    ----------
    path : path or URL
        A curated `.mdp` is read in place. Any other source is first sorted into the temporary
        folder, which `TMPDIR` names.
    rings : int, optional
        By default each chunk is spread over the whole mesh, with weights, as a subsample is. With
        a number it is one compact region, and so many layers of the cells that share a point with
        it. `cell_data["owned"]` is False for those.
    fields, dtype
        As in `read`.
    device : optional
        Where the chunks go.
    part : str, optional
        Of a domain. By default its interior, or its only boundary.

    Notes
    -----
    `cell_data["source_cell"]` has each cell's row in the file, or what the file has under that key.
    This is no collective: each process that calls it gets all the chunks.
    """
    place, sizes = located(path), _checked_sizes(n_cells, rings)
    request = checked_request(SOLO, fields=fields, dtype=dtype)

    def chunks() -> Iterator[Mesh]:
        with temporary_workshop(SOLO) as shop:
            cut = Chunks(place, request, shop, *sizes, part, keeps_source=False)
            cut.index()
            for nth in range(cut.count):
                yield cut.chunk(nth)[0].to(device=device, dtype=dtype)

    return chunks()


def _own_rows(result: Any, chunk: Mesh) -> dict[KeyPath, Tensor]:
    if not isinstance(result, (Mapping, TensorDict)) or not len(result.keys()):
        raise MeshTypeError(f"fn must return a dict of cell fields, got {result!r:.80}")
    owned, found = chunk.cell_data.get("owned", None), {}
    for path, x in leaves(TensorDict(result)):
        if x.shape[:1] != (chunk.n_cells,):
            raise MeshValueError(
                f"fn's {key_name(path)} has shape {tuple(x.shape)} for {chunk.n_cells} cells"
            )
        found[path] = x.detach().cpu() if owned is None else x.detach().cpu()[owned]
    return found


def _is_continued(earlier: dict, batch: Callable[[int], Batch]) -> bool:
    """Whether what an earlier job has left starts as this one's result does."""
    keys, arrays = batch(0)
    now = fields_in(arrays(stable_order(keys)))  # type: ignore[arg-type]

    def is_alike(x: Any, column: Any) -> bool:
        if (x.dtype, x.shape[1:]) != (column.dtype, column.shape[1:]):
            return False
        x, before = (y.double().nan_to_num() for y in (x, column.read(Runs.of(0, len(x)))))
        return not x.numel() or bool((x - before).abs().max() <= _ALIKE * before.abs().max())

    return now.keys() == earlier.keys() and all(is_alike(x, earlier[k]) for k, x in now.items())


def _with_results(source: Flat, results: dict) -> Flat:
    """The source's mesh, with only those of its fields that tell its rows apart."""
    kept = XYZ, *ID_KEYS, *needed_fields(record_of(source.model))
    points, cells = ({k: x[k] for k in kept if k in x} for x in (source.on_points, source.on_cells))
    cells, model = cells | results, source.model
    data = (
        nested({key: x.read(Runs.of(0, n)) for key, x in arrays.items() if key != XYZ})
        for arrays, n in ((points, model.n_points), (cells, model.n_cells))
    )
    return replace(source, model=model.with_data(*data), on_points=points, on_cells=cells)


def _require_output(target: Location, overwrite: bool) -> None:
    if target.suffix.lower() not in SUFFIXES:
        raise MeshValueError(f"map_chunks writes {', '.join(SUFFIXES)}, and no {target.name}")
    check_writable(target, overwrite)


def map_chunks(
    fn: Callable[[Mesh], Mapping[Any, Tensor]],
    source: str | os.PathLike,
    output: str | os.PathLike,
    *,
    n_cells: int,
    rings: int | None = None,
    fields: Key | Iterable[Key] | None = None,
    overwrite: bool = False,
    part: str | None = None,
    device_mesh: DeviceMesh | None = None,
) -> None:
    """Call `fn` on each chunk of a mesh, and write its results with the mesh, in the mesh's order.

    Parameters
    ----------
    fn : callable
        It takes a dense chunk on the CPU, and returns a dict of fields with a row for each of the
        chunk's cells, on any device. The rows of the rings are dropped. It must not communicate.
    source, n_cells, rings, fields, part
        As in `read_chunks`. With k rings, k steps of message passing between cells give what they
        would on the whole mesh.
    output : path or URL
        A `.mdp`, `.vtu` or `.vtp`. Of the source's fields it gets only ids, such as `source_cell`.
    device_mesh : DeviceMesh, optional
        The ranks that share the chunks, and must all call. By default all that have been started.

    Notes
    -----
    The work is kept in a hidden folder beside the output. After a kill or an error, the same call
    goes on from there, if the source is unchanged and `fn` gives the first chunk's result again.
    """
    if device_mesh is None and dist.is_initialized():
        assert dist.group.WORLD is not None
        device_mesh = DeviceMesh.from_group(dist.group.WORLD, "cpu")
    group = group_of(device_mesh)
    with group.agreed():
        place, target, sizes = located(source), located(output), _checked_sizes(n_cells, rings)
        request = checked_request(group, fields=fields)
    group.require_same([str(place), str(target), sizes, request.fields, part], "the arguments")
    group.once(lambda: _require_output(target, overwrite))
    identity = [stamp_of(place, group), sizes, request.fields, part]
    with workshop_for(target, group, identity, outlasts_errors=True) as shop:
        cut, inputs = watched(partial(Chunks, place, request, shop, *sizes, part, True), group)
        shop.rely_on(inputs)
        cut.index()

        def batch(nth: int) -> Batch:
            chunk, rows = cut.chunk(nth)
            found = _own_rows(fn(chunk.replace()), chunk).items()
            return rows, lambda order: field_item(((k, take_rows(x, order)) for k, x in found))

        earlier = fields_in(shop.done(_STEP))
        if earlier and not group.once(lambda: _is_continued(earlier, batch)):
            shop.forget(_STEP)
        found = Sorted(shop, "the results", cut.count, batch, _STEP)
        columns = shop.step("ordering the results", n_tiles(found.total), found.gathered)
        flat = _with_results(cut.source, fields_in(columns))
        write_flats(flat.model, {"": flat}, shop, target, overwrite)
