"""A .vtm's own XML: its blocks' files, and its field data."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from meshdp.core.fields import NonTensorData
from meshdp.core.files import Location
from meshdp.io._encodings import decoded
from meshdp.io._pieces import Piece, nested
from meshdp.io._read import read
from meshdp.io._vtk import block_names, restore


def _leaves(parent: Any, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for index, node in enumerate(parent):
        name = () if parent.tag == "Piece" else (node.get("name") or f"block{index}",)
        if source := node.get("file"):
            yield names + name, source.replace("\\", "/")
        else:
            yield from _leaves(node, names + name)


def index_of(path: Location) -> tuple[dict[str, Location], Any] | None:
    """A .vtm's blocks by name and its XML, if each is one file that can be read by range."""
    try:
        document = fromstring(decoded(path.read_bytes()).strip(), forbid_dtd=True)
        leaves = [x for root in document if root.tag != "FieldData" for x in _leaves(root, ())]
    except (ElementTree.ParseError, DefusedXmlException, RecursionError):
        return None  # VTK's route has the messages for what is wrong
    files = dict(zip(block_names([at for at, _ in leaves]), (path.parent / x for _, x in leaves)))
    is_ranged = all(x.suffix.lower() in (".vtu", ".vtp", ".pvtu", ".pvtp") for x in files.values())
    return (files, document) if is_ranged and len(files) == len(leaves) > 0 else None


def field_data_of(document: Any) -> dict[str, Any]:
    """A .vtm's own, decoded as that of a file with no points."""
    if not (fields := document.findall("FieldData") + document.findall("*/FieldData")):
        return {}
    bare = ElementTree.Element("VTKFile", document.attrib | {"type": "PolyData"})
    ElementTree.SubElement(bare, "PolyData").extend(
        [fields[0], ElementTree.Element("Piece", NumberOfPoints="0")]
    )
    with tempfile.TemporaryDirectory(prefix="meshdp-") as folder:
        ElementTree.ElementTree(bare).write(file := Path(folder, "fields.vtp"))
        found = read(file).global_data.to_dict()
    arrays = {
        k: [x] if isinstance(x, str) else x if isinstance(x, list) else x.numpy()
        for k, x in found.items()
    }
    restore(piece := Piece(torch.empty(0, 3), global_data=arrays))
    return nested(
        {k: NonTensorData(x) if isinstance(x, list) else x for k, x in piece.global_data.items()}
    )
