"""Reading and writing one run, whose large parts stay on the disk."""

import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from meshdp.core.cells import parts_of
from meshdp.core.comm import SOLO, Group
from meshdp.core.fields import leaves
from meshdp.core.files import Location, agreed_on, naming, stage_name, watching
from meshdp.io._clouds import wants_centres
from meshdp.io._formats import format_of
from meshdp.io._opening import existing_format, joined, unpack
from meshdp.io._pieces import Built, Request
from meshdp.io._read import header_of
from meshdp.io._stores import read_manifest
from meshdp.io._streams import room
from meshdp.io._streams.flat import Flat
from meshdp.io._streams.sources import flat_of_store, open_flat
from meshdp.io._streams.workshop import Workshop, working
from meshdp.io._streams.writing import SUFFIXES, write_flats
from meshdp.io._write import write
from meshdp.mesh import Mesh

T = TypeVar("T")

_SMALL_PACK = 1 << 20
_SCRATCH_COPIES = 5  # of a mesh's own bytes are on the disk at once, at most, with the result


@contextmanager
def workshop_for(
    target: Location, group: Group, identity: Any, outlasts_errors: bool = False
) -> Iterator[Workshop]:
    """Beside an output, or for a URL in the temporary folder."""
    beside = target.parent if isinstance(target, Path) else Path(tempfile.gettempdir())
    name = stage_name(target.name if isinstance(target, Path) else str(target))
    shop = Workshop(group.broadcast_object(beside / f"{name}-work"), group, identity)
    with working(shop, outlasts_errors):
        yield shop


def temporary_workshop(group: Group) -> AbstractContextManager[Workshop]:
    """For ranks on one machine."""
    name = group.once(lambda: tempfile.mkdtemp(prefix="meshdp-"))
    return working(Workshop(Path(name), group, None), outlasts_kills=False)


def is_on_one_host(group: Group) -> bool:
    return len(set(group.all_gather_objects(socket.gethostname()))) == 1


def watched(read: Callable[[], T], group: Group) -> tuple[T, list]:
    """What a read gives, and what tells whether the files that it took have changed."""
    with watching(Path("/"), group.rank == 0) as watch:
        result = read()
    return result, watch.of_all_ranks(group)


def stamp_of(path: Location, group: Group) -> list:
    """That of one file or store."""
    with agreed_on(path, group):
        found = watched(lambda: existing_format(joined(path)), SOLO)[1]
    return group.broadcast_object(found)


def large_file(path: Location, request: Request, shop: Workshop) -> tuple[Flat, Built] | None:
    """`open_flat` on all ranks. A packed file is unpacked in the workshop first."""
    with agreed_on(path, shop.group):
        kind = existing_format(path := joined(path))
    if kind.gzipped:
        if kind.module_name != "_vtk_xml.reading" or path.stat().st_size < _SMALL_PACK:
            return None
        plain = shop.open() / f"{stage_name(str(stamp_of(path, shop.group)))}.vtu"

        def unpacked() -> None:
            if not plain.exists():
                unpack(path, draft := plain.with_suffix(".draft"))
                draft.replace(plain)

        with naming(path):
            shop.group.once(unpacked)
        path, request = plain, replace(request, origin=path)
    with agreed_on(path, shop.group):
        return open_flat(path, kind, request)


def stored_flat(mesh: Any, shop: Workshop, name: str) -> Flat:
    """A mesh in memory, once it is written into the workshop."""
    path = shop.open() / f"{stage_name(name)}.mdp"
    write(mesh, path, overwrite=True, for_sampling=False)
    return flat_of_store(read_manifest(path).parts[""], path)


class Run:
    """One run's way from its files to its result. Its methods are collectives.

    Attributes
    ----------
    flats : dict
        The parts that stay on the disk, by name. A mesh that has been read holds only their models.
    """

    def __init__(
        self, shop: Workshop, target: Location, memory: int | None, may_stream: bool
    ) -> None:
        self.shop, self._target, self.flats = shop, target, dict[str, Flat]()
        self._limit, self._n_bytes = room.memory_limit(memory, shop.group), 0.0
        self._held = 0.0  # bytes, of the parts that could have been streamed
        is_shared = isinstance(target, Path) or is_on_one_host(shop.group)
        self._may_stream = may_stream and is_shared and target.suffix.lower() in SUFFIXES

    def _require_disk(self, n_bytes: float) -> None:
        self._n_bytes += n_bytes
        folder = self.shop.folder
        self.shop.group.once(lambda: room.require_disk(folder.parent, self._n_bytes, folder))

    def require_room_for(self, path: Location, **choices: Any) -> None:
        """To read it whole, as far as its header tells."""

        def header() -> Any:
            with naming(path):
                return None if format_of(joined(path)).gzipped else header_of(path, **choices)

        if info := self.shop.group.once(header):
            room.require_memory_to_read(info, self._limit, self.shop.group)
            if isinstance(self._target, Path):
                self._require_disk(2 * room.plain_bytes(info) + 40 * info.n_cells)

    def stand_in(self, path: Location, request: Request) -> Built | None:
        is_whole = request.patches is None and request.times is None and request.time is None
        found = large_file(path, request, self.shop) if self._may_stream and is_whole else None
        if found is not None and request.manifold_dim == 0:
            groups = found[1].mesh.point_data, found[1].mesh.cell_data
            is_centres = not leaves(groups[0]) and wants_centres([], dict(leaves(groups[1])))
            found = None if is_centres else found
        if found is not None and not format_of(joined(path)).gzipped:  # that is unpacked by now
            held = self._held + room.bytes_if_whole(found[0])
            if room.is_quicker_whole(held, self._limit):
                self._held, found = held, None
        if found is None:
            self.require_room_for(path, time=request.time, region=request.region)
            return None
        room.require_memory_to_stream(flat := found[0], self._limit)
        self._require_disk(_SCRATCH_COPIES * flat.n_bytes)
        self.flats[request.part] = flat
        return found[1]._replace(mesh=self.model(request.part).to("cpu"))

    def model(self, name: str) -> Mesh:
        """That of a part, on the ranks that hold the other parts."""
        model, dm = self.flats[name].model, self.shop.group.device_mesh
        return model if dm is None else model.shard(dm)

    def read(self, read: Callable[[], Any]) -> Any:
        """Call a read that has `stand_in`, and follow what it has done to the models."""
        run, inputs = watched(read, self.shop.group)
        if self.flats:
            self.shop.rely_on(inputs)
        parts = parts_of(run)
        self.flats = {
            name: flat.like(parts[name].gather().to("cpu"))
            for name, flat in self.flats.items()
            if name in parts
        }
        return run

    def write(self, run: Any, overwrite: bool) -> None:
        if self.flats:
            write_flats(run, self.flats, self.shop, self._target, overwrite)
        else:
            write(run, self._target, overwrite=overwrite)  # type: ignore[arg-type]
