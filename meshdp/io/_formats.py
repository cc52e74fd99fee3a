"""The table of formats. Each names a module of this package, imported on first use.

A format module has these functions. It raises `MeshError` for any fault of a file. The front ends
add the path to the message, and raise it on all ranks. So a module that never communicates simply
raises; one that does must put whatever may fail before a collective in `group.agreed()`.

`read(path, request) -> Piece | Stored | None`
    Called on each rank of `request.group`. That is rank 0 alone, as `SOLO`, unless the format is
    `ranged`, in which case `path` may be a `Url`. A packed file arrives unpacked, on rank 0 alone.
    It must not communicate, as a loader may run it in a thread. A format that has to communicate
    returns a function, on all ranks, which is called later and gives the piece. That function may
    give a `Built` in its place, if it has assembled the mesh itself. A format whose arrays
    can be read by any rows gives a `Stored`, which lists them, and reads nothing itself.
    It tells `depends_on` of any other file that it takes or looks for, for the sake of `curate`.
`read_parts(path, request) -> finish`, optional
    For `read_domain`, which otherwise reads a format that `has_markers` twice. `finish()` gives
    the volume, or None if it isn't wanted, and the boundary with its patches, each as a `Built`.
`blocks(path, request) -> (blocks, times)`, if the format `has_blocks`
    For `read_domain`, on one rank: a `Block` for each named part, and the file's times.
`describe(path) -> FileInfo | None`, optional
    From the header alone, on one rank. Without an answer, the file is read. That of a `timed`
    format also takes the request.
`member(path, request) -> Member | None`, optional
    For an index of other files: the one to read in its place, if one is enough.
`other_format(path, kind) -> Format | None`, optional
    Where two containers share an extension: the format of a file that is not this module's.
`missing_results(path, request) -> str | None`, optional
    From names and headers, on one rank: why the run is no sample, if its solver hasn't finished.
`write(mesh, path, **options)`, if the format is `writable`
    Called on all ranks, with a detached mesh whose fields are laid out like their rows. `path`
    has the final name, in a new empty folder that all ranks share, and may become a file or a
    folder. Whatever else is written beside it moves into place before it does.
`write_in_place(mesh, path, overwrite)`, in place of `write`
    For an output that is among the user's other files. It commits that itself.
`update(mesh, path, asked)`, in the module that the format is `updated_by`
    Called on all ranks, with a detached mesh in the order in which it was read.
`OUTPUT`, optional
    An `OutputKind`, if the output is not one plain file.
"""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from meshdp.core.files import Location
from meshdp.errors import MeshFileError
from meshdp.io._packed import gunzipped, is_archive, meshes_in, plain_name, whole_name


class Format(NamedTuple):
    module_name: str
    ranged: bool = False  # `read` is called on all ranks
    writable: bool = False
    one_file: bool = True  # so it can be gzipped
    gzipped: bool = False
    only_simplices: bool = False
    timed: bool = False  # it may hold several times, and sets "TimeValue" to the one it read
    has_regions: bool = False
    has_markers: bool = False  # a volume, whose patches are its cells of one dimension less
    has_blocks: bool = False  # named parts, each with its own points
    is_store: bool = False  # `save` writes it, and it may hold a domain
    written_by: str | None = None  # a module other than the one that reads it
    updated_by: str | None = None  # the module for `update_case`
    of_domains: bool = False  # it is written from a domain alone
    keeps_patches: bool = False  # those of a volume that is written
    reads_urls: bool = False  # though it isn't ranged; others get a local copy of their one file
    writes_urls: bool = True  # or else it writes to a local folder, from which that is uploaded
    listed: bool = (
        True  # among the meshes of a folder; an index, a `.dat` or an `.e` need not be one
    )

    @property
    def module(self) -> Any:
        return import_module(f"meshdp.io.{self.module_name}")

    @property
    def writer(self) -> Any:
        return import_module(f"meshdp.io.{self.written_by or self.module_name}")


_STORE = Format("_stores.mdp", ranged=True, writable=True, one_file=False, is_store=True)
_SU2_RESULT = Format(
    "_solvers.su2_results", timed=True, has_markers=True, reads_urls=True, listed=False
)
_SERIES = Format("_series", one_file=False, has_blocks=True, reads_urls=True, listed=False)
_VTK = Format("_vtk.foreign", has_blocks=True)

FORMATS = {
    ".mdp": _STORE,
    **dict.fromkeys((".pmsh", ".pdmsh"), _STORE._replace(module_name="_stores.memmap")),
    ".zarr": _STORE._replace(module_name="_stores.zarr"),
    ".vtp": Format("_vtk_xml.reading", ranged=True, writable=True),
    ".vtu": Format("_vtk_xml.reading", ranged=True, writable=True),
    ".pvtp": Format("_vtk_xml.reading", ranged=True, writable=True, one_file=False),
    ".pvtu": Format("_vtk_xml.reading", ranged=True, writable=True, one_file=False),
    ".stl": Format("_surfaces.stl", ranged=True, writable=True, only_simplices=True),
    ".ply": Format("_surfaces.ply", ranged=True, writable=True),
    ".obj": Format("_surfaces.obj", writable=True),
    ".su2": Format(
        "_solvers.su2",
        writable=True,
        written_by="_solvers.su2_writing",
        keeps_patches=True,
        has_markers=True,
    ),
    ".cfg": _SU2_RESULT._replace(one_file=False, updated_by="_solvers.su2_updating"),
    ".csv": _SU2_RESULT,
    ".msh": Format("_solvers.msh", has_markers=True),
    **dict.fromkeys(
        (".cas.h5", ".msh.h5"),
        Format("_solvers.fluent_hdf", one_file=False, has_markers=True, reads_urls=True),
    ),
    ".cas": Format("_solvers.fluent", has_markers=True),
    **dict.fromkeys(
        (".vtkhdf", ".hdf"),
        Format("_vtk_hdf.reading", ranged=True, writable=True, timed=True, writes_urls=False),
    ),
    ".pvd": _SERIES._replace(writable=True, written_by="_vtk_xml.series"),
    ".series": _SERIES,
    ".cgns": Format("_cgns.reading", ranged=True, timed=True, has_markers=True),
    **dict.fromkeys((".tec", ".tp"), Format("_solvers.tecplot", has_blocks=True)),
    ".dat": Format("_solvers.tecplot", has_blocks=True, listed=False),
    **dict.fromkeys((".e", ".g", ".gen"), _VTK._replace(one_file=False, listed=False)),
    **dict.fromkeys((".exo", ".ex2", ".exii"), _VTK._replace(one_file=False)),
    **dict.fromkeys(
        (".case", ".encas"), Format("_solvers.ensight", one_file=False, has_blocks=True)
    ),
    **dict.fromkeys((".xdmf", ".xmf"), Format("_solvers.xdmf", one_file=False, has_blocks=True)),
    ".vtk": Format("_vtk.legacy", writable=True, writes_urls=False),
    **dict.fromkeys((".vts", ".vtr", ".vti"), Format("_vtk.foreign")),
    ".vtm": _VTK._replace(
        writable=True, one_file=False, of_domains=True, written_by="_vtk_xml.multiblock"
    ),
    ".vthb": _VTK._replace(one_file=False),
    **dict.fromkeys((".pvts", ".pvtr", ".pvti"), Format("_vtk.foreign", one_file=False)),
    **dict.fromkeys(
        (".foam", ".openfoam"),
        Format(
            "_openfoam.reading",
            ranged=True,
            writable=True,
            written_by="_openfoam.writing",
            updated_by="_openfoam.updating",
            keeps_patches=True,
            one_file=False,
            timed=True,
            has_regions=True,
            has_markers=True,
        ),
    ),
}


_CASE_FOLDERS = "constant/polyMesh", "constant/*/polyMesh", "processor0", "processors[0-9]*"


def suffix_of(name: str) -> str:
    name = name.lower()
    if name.endswith((".cas.h5", ".msh.h5")):
        return name[-7:]
    return "." + name.rpartition(".")[2] if "." in name else ""


def is_mesh_name(name: str, beside: str = "") -> bool:
    """Of a file in an archive that is to hold a mesh of the extension `beside`."""
    suffix = suffix_of(name)
    is_needed = suffix == beside or (beside, suffix) == (".cas", ".dat")
    return suffix in FORMATS and (FORMATS[suffix].listed or is_needed)


def is_bare_archive(name: str) -> bool:
    """Whether only its content can tell its format."""
    return is_archive(name) and suffix_of(plain_name(name)) not in FORMATS


def plain_suffix(path: Location) -> str:
    """The extension of the file when it is joined and unpacked."""
    if not is_bare_archive(path.name):
        return suffix_of(plain_name(path.name))
    with gunzipped(path) as stream:
        return suffix_of(next(meshes_in(stream, is_mesh_name))[0])


def format_of(path: Location, writing: bool = False) -> Format:
    """By extension, in any case. A folder with `constant` or processors may be an OpenFOAM case."""
    name = path.name.lower() if writing else whole_name(path.name).lower()
    suffix = suffix_of(name.removesuffix(".gz")) if writing else plain_suffix(path)
    is_packed = name.endswith((".gz", ".tgz"))
    known = {key: found for key, found in FORMATS.items() if found.writable or not writing}
    if suffix not in known:
        if not writing and any(next(path.glob(pattern), None) for pattern in _CASE_FOLDERS):
            return FORMATS[".foam"]
        if suffix == ".part" and not writing:
            raise MeshFileError(
                "only a .vtu, a .vtp or a packed file is read in parts, with names such as "
                "a.vtu.00.part: join the parts of any other"
            )
        raise MeshFileError(
            f"can't {'write' if writing else 'read'} the extension {suffix!r}; "
            f"the known ones are {' '.join(sorted(known))}"
        )
    if is_packed and not known[suffix].one_file:
        raise MeshFileError(f"a {suffix} mesh is several files, so it can't be gzipped")
    if name.endswith((".dat", ".dat.gz")) and _SU2_RESULT.module.is_restart(path):
        return _SU2_RESULT._replace(gzipped=is_packed)
    if known[suffix].is_store:
        return store_of(path, writing)
    return known[suffix]._replace(gzipped=is_packed)


def store_of(path: Location, writing: bool = False) -> Format:
    """`save` writes `.mdp` under any name but another store's, and has done so under those too."""
    kind = FORMATS.get(path.suffix.lower(), _STORE)
    is_mdp = not writing and isinstance(path, Path) and (path / "manifest.json").is_file()
    return kind if kind.is_store and not is_mdp else _STORE
