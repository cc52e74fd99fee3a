"""A list of mesh files, read and transformed one at a time."""

import html
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.data import Dataset, get_worker_info

from meshdp.core import checked_count, warn
from meshdp.core.comm import Group, group_of, guarded
from meshdp.core.fields import Key
from meshdp.core.files import Location, concurrently, located, names_in, naming, split_pattern
from meshdp.datapipes._ahead import is_self_contained
from meshdp.datapipes._transform import Compose, MeshTransform, Sample, mixed_seed
from meshdp.errors import MeshFileNotFoundError, MeshIndexError, MeshValueError
from meshdp.io import (
    Subsample,
    checked_layout,
    checked_subsample,
    checked_tables,
    describe,
    files_matching,
    is_readable,
    is_there,
    missing_results,
    start_domain,
    start_read,
    table_values,
    whole_of,
    with_values,
)
from meshdp.mesh import AnyMesh

_AUTO = "auto"


def _natural_order(path: Location) -> tuple[list, str]:
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(path)


def _pieces_of(path: Location) -> list[Location]:
    """The files that a VTK index file names, which are no samples of their own."""
    if not (re.fullmatch(r"\.(pvt[uprsi]|vtm)", path.suffix.lower()) and path.is_file()):
        return []
    with naming(path):
        names = re.findall(r"""\b(?:Source|file)=(["'])(.*?)\1""", path.read_text(errors="replace"))
    return [(path.parent / html.unescape(name)).resolve() for _, name in names]


def listed_runs(paths: Any, are_folders: bool = False) -> list[Any]:
    """The samples in a folder, of a pattern or in a list: meshes, or else the folders of runs."""
    if isinstance(paths, Iterable) and not isinstance(paths, (str, os.PathLike)):
        found = [located(path) for path in paths]
        if not found:
            raise MeshValueError("a data set needs at least one path")
        for path, exists in zip(
            found, concurrently(found[0], (partial(is_there, x) for x in found))
        ):
            if not exists:
                raise MeshFileNotFoundError(f"{path}: no such file")
        return found
    with naming(place := located(paths)):
        if not is_there(place):
            found = files_matching(*split_pattern(place))
            found = [path for path in found if not are_folders or path.is_dir()]
        elif are_folders:
            found = [place / name for name in names_in(place, True) if not name.startswith(".")]
        elif place.is_dir() and not is_readable(place):
            found = [
                p for p in {*map(whole_of, place.iterdir())} if p.name[0] != "." and is_readable(p)
            ]
        else:
            found = [whole_of(place)]
    if not found:
        raise MeshFileNotFoundError(
            f"{place}: no {'folders of runs' if are_folders else 'mesh files'} there"
        )
    pieces = {piece for path in found for piece in _pieces_of(path)}
    return sorted((p for p in found if p.resolve() not in pieces), key=_natural_order)


def _finished(
    paths: list[Any], layout: Any, options: dict[str, Any], are_listed: bool
) -> list[int]:
    """Which runs have results. None of a list is left out, as the others' places would change."""
    calls = (
        partial(missing_results, x, None if layout == _AUTO else layout, options) for x in paths
    )
    faults = concurrently(paths[0], calls)
    for path, fault in zip(paths, faults):
        if fault and (are_listed or all(faults)):
            raise MeshValueError(f"{path}: {fault}")
        if fault:
            warn(f"{path} is left out: {fault}")
    return [nth for nth, fault in enumerate(faults) if not fault]


def _windows(
    paths: list[Any], time: Any, region: str | None, window: int, stride: int
) -> list[tuple[int, list[float]]]:
    if min(checked_count(window, "window"), checked_count(stride, "stride")) < 1:
        raise MeshValueError("window and stride must be at least 1")
    if not isinstance(time, list) and time not in (None, "all"):
        raise MeshValueError(f"a window is of several times, so time can't be {time!r}")
    found = []
    for index, path in enumerate(paths):
        times = time if isinstance(time, list) else sorted(describe(path, region=region).times)
        if len(times) < window:
            raise MeshValueError(f"{path} has {len(times)} times, too few for a window of {window}")
        starts = range(0, len(times) - window + 1, stride)
        found += [(index, times[start : start + window]) for start in starts]
    return found


def _dimensions(device_mesh: DeviceMesh | None) -> tuple[DeviceMesh | None, DeviceMesh | None]:
    """The ranks that take different samples, and those that share one."""
    if not isinstance(device_mesh, DeviceMesh) or device_mesh.ndim != 2:
        return None, device_mesh
    names = device_mesh.mesh_dim_names
    data, domain = (
        device_mesh[names[dim]]
        if names
        else DeviceMesh.from_group(device_mesh.get_group(dim), device_mesh.device_type)
        for dim in (0, 1)
    )
    return data, domain


class MeshDataset(Dataset):
    """Mesh files as a torch data set: `dataset[i]` reads file i and applies the transforms.

    Parameters
    ----------
    paths : folder, glob pattern, or list of paths
        Paths or URLs, in any formats that `read` takes. A folder or pattern is listed in natural
        order, so that "run_2" comes before "run_10", and without the pieces of any ".pvtu". A file
        in parts is one sample. A run that is unsolved or half written is left out with a warning,
        and in a list it is an error.
    transforms : callable or list of them
    device_mesh : DeviceMesh, optional
        Each sample is sharded over these ranks, which must all ask for the same index. Of a 2-D
        DeviceMesh the second dimension shards, and a `MeshLoader` deals samples along the first.
    seed : int
        Random transforms depend on (seed, epoch, index) alone.
    layout : dict, path of a JSON file, or "auto"
        Makes each sample a `DomainMesh`. With a layout, as in `read_domain`, the samples are
        folders. With "auto" each is a source that has parts, such as an OpenFOAM case. A stored
        domain needs neither.
    subsample : int, or dict of them by part
        Read only this many cells of each sample or part, with weights, as `read` does. They
        depend on (seed, epoch, index) alone.
    fields, dtype, manifold_dim, split, patches, time, region
        As in `read`.
    interior : bool
        False gives domains of the boundaries alone.
    window, stride : int
        With a window, a sample is so many consecutive times of a file, among those that `time`
        lists if it does. Each window starts `stride` times after the one before it.
    tables : path, or list or dict of them
        CSV files with a row for each run, which is found by the run's name or number and becomes
        its global data. They have the form of a layout's "global_data".

    Notes
    -----
    With a DeviceMesh, construction and indexing are collectives, so a `DataLoader` can't use
    worker processes. `MeshLoader` reads ahead in a thread instead.
    """

    layout: Any = None
    tables: Any = None
    windows: list[tuple[int, list[float]]] | None = None  # each sample's file and times

    def __init__(
        self,
        paths: str | os.PathLike | Iterable[str | os.PathLike],
        transforms: Iterable[Callable[[Any], Any]] | Callable[[Any], Any] | None = (),
        device_mesh: DeviceMesh | None = None,
        *,
        seed: int = 0,
        fields: Key | Iterable[Key] | None = None,
        dtype: torch.dtype | None = None,
        manifold_dim: int | str | None = None,
        split: bool = False,
        layout: Mapping[str, Any] | str | os.PathLike | None = None,
        subsample: Subsample = None,
        interior: bool = True,
        patches: str | Iterable[str] | None = None,
        time: float | Iterable[float] | str | None = None,
        region: str | None = None,
        window: int | None = None,
        stride: int = 1,
        tables: Any = None,
    ) -> None:
        self.data_parallel, self.device_mesh = _dimensions(device_mesh)
        group = group_of(self.device_mesh)
        with group_of(self.data_parallel).agreed():
            with group.agreed():
                self.layout = layout if layout in (None, _AUTO) else checked_layout(layout)
                self.paths = listed_runs(paths, isinstance(self.layout, dict))
                self.tables = checked_tables(tables)
                subsample = checked_subsample(subsample)
                self.transforms = Compose(() if transforms is None else transforms)
                self.seed = checked_count(seed, "seed")
            group.require_same(len(self.paths), "the number of files")
            if (
                isinstance(time, Iterable)
                and not isinstance(time, str)
                and getattr(time, "ndim", None) != 0
            ):
                time = [float(x) for x in time]
            if isinstance(fields, Iterable) and not isinstance(fields, str):
                fields = list(fields)
            if isinstance(patches, Iterable) and not isinstance(patches, str):
                patches = list(patches)
            self._options: Any = {"fields": fields, "dtype": dtype, "manifold_dim": manifold_dim}
            self._options |= {"split": split, "subsample": subsample, "interior": interior}
            self._options |= {"patches": patches, "time": time, "region": region}
            are_listed = isinstance(paths, Iterable) and not isinstance(paths, (str, os.PathLike))
            kept = group.once(lambda: _finished(self.paths, self.layout, self._options, are_listed))
            self.paths = [self.paths[nth] for nth in kept]
            if window is not None:
                self.windows = group.once(
                    lambda: _windows(self.paths, time, region, window, stride)
                )
        # Shared, so that a DataLoader's persistent workers see each new epoch.
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu").share_memory_()

    @property
    def epoch(self) -> int:
        """The epoch that `dataset[i]` gives to random transforms."""
        return int(self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Call before each pass of a `DataLoader`. A `MeshLoader` keeps its own count."""
        self._epoch.fill_(checked_count(epoch, "epoch"))

    def __len__(self) -> int:
        return len(self.windows or self.paths)

    def __getitem__(self, index: int) -> Any:
        if self.device_mesh is not None and get_worker_info() is not None:
            raise MeshValueError(
                "a sharded data set can't be read in worker processes: pass num_workers=0, or "
                "use MeshLoader"
            )
        sample = sample_of(self, index, self.epoch, self.seed)
        group = group_of(self.device_mesh)
        return transformed(self.transforms, start_reading(self, sample)(), sample, group)

    def __repr__(self) -> str:
        return f"MeshDataset({len(self.paths)} files, transforms={self.transforms.transforms})"


def sample_of(dataset: MeshDataset, index: int, epoch: int, seed: int) -> Sample:
    if not -len(dataset) <= operator.index(index) < len(dataset):
        raise MeshIndexError(f"sample {index} is out of range for {len(dataset)} samples")
    number = int(index) % len(dataset)
    file = dataset.windows[number][0] if dataset.windows else number
    return Sample(seed, epoch, number, path=dataset.paths[file])


def start_reading(dataset: MeshDataset, sample: Sample) -> Callable[[], Any]:
    """Read this rank's rows, in any thread. Calling the result does all that communicates."""
    options = dataset._options | {"seed": mixed_seed(sample.seed, sample.epoch, sample.number)}  # noqa: SLF001
    options |= {"time": dataset.windows[sample.number][1]} if dataset.windows else {}
    group, layout = (
        group_of(dataset.device_mesh),
        None if dataset.layout == _AUTO else dataset.layout,
    )
    try:
        values = dataset.tables and table_values(sample.path, dataset.tables)
    except Exception as error:
        return partial(group.raise_any, error)
    if dataset.layout is None and options.get("interior", True):
        finish = start_read(sample.path, dataset.device_mesh, **options)
    else:
        finish = start_domain(sample.path, dataset.device_mesh, layout, **options)
    return (lambda: with_values(finish(), values, options["dtype"])) if values else finish


def transformed(transforms: Any, mesh: AnyMesh, sample: Sample, group: Group) -> Any:
    """The user's own code may fail on one rank, so the ranks agree before the next step starts."""
    steps = transforms.transforms if type(transforms) is Compose else [transforms]
    try:
        for nth, step in enumerate(steps):
            with nullcontext() if is_self_contained(step) else guarded(group):
                own = replace(sample, step=sample.step + nth)
                mesh = step(mesh, own) if isinstance(step, MeshTransform) else step(mesh)
    except Exception as error:
        error.add_note(f"while transforming sample {sample.number}, {sample.path}")
        raise
    return mesh
