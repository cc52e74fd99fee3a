"""Running VTK's own readers. Only the VTK helper process imports this, and it has no torch."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from vtkmodules import vtkIOLegacy, vtkIOXML
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline
from vtkmodules.vtkIOParallel import vtkPOpenFOAMReader

from meshdp.core import plain_bytes
from meshdp.errors import MeshFileError
from meshdp.io._vtk.block import Block
from meshdp.io._vtk.objects import blocks_of

_XML_KINDS = {
    "vti": "ImageData",
    "vtr": "RectilinearGrid",
    "vts": "StructuredGrid",
    "vtp": "PolyData",
    "vtu": "UnstructuredGrid",
}
_LEGACY_KINDS = {
    b"POLYDATA": "PolyData",
    b"UNSTRUCTURED_GRID": "UnstructuredGrid",
    b"STRUCTURED_GRID": "StructuredGrid",
    b"RECTILINEAR_GRID": "RectilinearGrid",
    b"STRUCTURED_POINTS": "StructuredPoints",
}
_LEGACY_HEAD = re.compile(
    rb"# vtk DataFile[^\n]*\n[^\n]*\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", re.IGNORECASE
)
_LEGACY_COUNTS = re.compile(
    rb"\n[ \t]*(POINTS|VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS|CELLS|CELL_TYPES|[XYZ]_COORDINATES)"
    rb"[ \t]+(\d+)(?:[ \t]+(\d+))?"
)
_FORTRAN_EXPONENT = re.compile(rb"(?<=\s)([-+]?\d*\.\d*)[dD]([-+]?\d+)(?=\s)")
_DEEPEST = 16


def xml_files(path: Path, depth: int = 0) -> Iterator[Path]:
    """An XML file and all that it refers to. Refuses entities, before a parser expands them."""
    if not path.is_file():
        raise MeshFileError(f"its part {path.name} is missing")
    with open(path, "rb") as file:
        head = file.read(1 << 20).replace(b"\0", b"")
    if re.search(rb"<!(DOCTYPE|ENTITY)", head.partition(b"<AppendedData")[0]):
        raise MeshFileError("XML entities and DOCTYPE are refused")
    if b"<VTKFile" not in head:
        raise MeshFileError(f"{path.name} is not VTK XML: it has no <VTKFile>")
    if depth > _DEEPEST:
        raise MeshFileError("the files refer to each other in a circle")
    yield path
    if path.suffix.lower()[1:] not in _XML_KINDS:
        for node in ElementTree.parse(path).iter():
            if source := node.get("file") or node.get("Source"):
                yield from xml_files(_beside(path, source), depth + 1)


def _beside(path: Path, source: str) -> Path:
    return path.parent / source.replace("\\", "/")


def read_xml(path: Path, names: tuple[str, ...] = ()) -> Iterator[Block]:
    suffix = path.suffix.lower()[1:]
    if suffix == "vtm":
        for root in ElementTree.parse(path).getroot():
            if root.tag != "FieldData":
                yield from _read_tree(root, path, names)
        return
    if suffix.removeprefix("p") not in _XML_KINDS:
        raise MeshFileError(f"its part {path.name} is not of a VTK XML type")
    kind = "P" * suffix.startswith("p") + _XML_KINDS[suffix.removeprefix("p")]
    reader = getattr(vtkIOXML, f"vtkXML{kind}Reader")()
    reader.SetFileName(os.fsencode(path))
    reader.Update()
    yield from blocks_of(reader.GetOutputDataObject(0), names)


def _read_tree(parent: Any, path: Path, names: tuple[str, ...]) -> Iterator[Block]:
    """The data sets of a <Piece> are parts of one block."""
    for index, node in enumerate(parent):
        name = () if parent.tag == "Piece" else (node.get("name") or f"block{index}",)
        if source := node.get("file"):
            yield from read_xml(_beside(path, source), names + name)
        else:
            yield from _read_tree(node, path, names + name)


def read_legacy(path: Path) -> Iterator[Block]:
    data = path.read_bytes()
    if not (head := _LEGACY_HEAD.match(data)) or head[1].upper() == b"ASCII":
        data = plain_bytes(data).lstrip() + b"\n"
    if not (head := _LEGACY_HEAD.match(data)):
        raise MeshFileError(
            "not legacy VTK: it must start with '# vtk DataFile', a title line, "
            "'ASCII' or 'BINARY', and 'DATASET'"
        )
    if head[2].upper() not in _LEGACY_KINDS:
        raise MeshFileError(f"the DATASET type {head[2].decode()} is not supported")
    if head[1].upper() == b"ASCII":
        body = re.sub(rb"\n[ \t]*#[^\n]*", b"", data[head.end() :])
        if re.search(rb"[dD][-+]?\d+\s", body):
            body = _FORTRAN_EXPONENT.sub(rb"\1e\2", body)
        data = data[: head.end()] + body
    sizes = {word: int(b or a) for word, a, b in _LEGACY_COUNTS.findall(data, head.end())}
    for word, size in sizes.items():
        if size > len(data):
            raise MeshFileError(f"truncated: the file can't hold {word.decode()} {size}")
    reader = getattr(vtkIOLegacy, f"vtk{_LEGACY_KINDS[head[2].upper()]}Reader")()
    for kind in ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields"):
        getattr(reader, f"ReadAll{kind}On")()
    # VTK's string input is limited to 2 GB, so a cleaned text goes through the scratch folder.
    if head[1].upper() == b"ASCII":
        (path := Path("clean.vtk")).write_bytes(data)
    del data, head
    reader.SetFileName(os.fsencode(path))
    reader.Update()
    if sizes.get(b"CELLS") and not reader.GetOutputDataObject(0).GetNumberOfCells():
        raise MeshFileError("truncated: the file has CELLS, but ends before their CELL_TYPES")
    yield from blocks_of(reader.GetOutputDataObject(0))


def read_openfoam(case: Path, fields: list[str] | None, offered: list[str]) -> Iterator[Block]:
    """The volume and the patches at the last time. `offered` receives the fields' names."""
    is_whole = (case / "constant" / "polyMesh").is_dir()
    if not is_whole and not (case / "processor0").is_dir():
        raise MeshFileError("not an OpenFOAM case: it has no constant/polyMesh")
    reader = vtkPOpenFOAMReader()
    reader.SetFileName(os.fsencode(case / "case.foam"))  # only its folder matters
    reader.SetCaseType(reader.RECONSTRUCTED_CASE if is_whole else reader.DECOMPOSED_CASE)
    reader.SetCreateCellToPoint(False)
    reader.SetSkipZeroTime(False)
    reader.SetSequentialProcessing(True)
    reader.UpdateInformation()
    times = reader.GetOutputInformation(0).Get(Pipeline.TIME_STEPS())
    if times:
        reader.SetTimeValue(times[-1])
        reader.SetRefresh()
        reader.UpdateInformation()
    for index in range(reader.GetNumberOfPatchArrays()):
        name = reader.GetPatchArrayName(index)
        reader.SetPatchArrayStatus(name, name == "internalMesh" or name.startswith("patch/"))
    reader.DisableAllLagrangianArrays()
    for kind in ("Cell", "Point"):
        for index in range(getattr(reader, f"GetNumberOf{kind}Arrays")()):
            offered.append(name := getattr(reader, f"Get{kind}ArrayName")(index))
            getattr(reader, f"Set{kind}ArrayStatus")(name, fields is None or name in fields)
    if times:
        reader.UpdateTimeStep(times[-1])
    else:
        reader.Update()
    for block in blocks_of(reader.GetOutputDataObject(0)):
        block.path = () if block.path == ("internalMesh",) else block.path
        block.global_data = {}
        yield block
