"""VTK XML, which meshdp reads and writes itself, by range."""

from meshdp.io._vtk_xml.tiles import Tiles
from meshdp.io._vtk_xml.writing import new_document
