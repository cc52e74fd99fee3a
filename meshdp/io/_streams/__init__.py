"""Meshes that are too large for memory, which stay on the disk and are worked on tile by tile."""

from meshdp.io._streams.deriving import (
    places_of,
    wall_distances,
    wall_pieces,
    with_cell_fields,
    with_point_fields,
)
from meshdp.io._streams.flat import Flat
from meshdp.io._streams.mapping import map_chunks, read_chunks
from meshdp.io._streams.ordering import along_curve
from meshdp.io._streams.pairs import paired_chunks, read_pair, read_run
from meshdp.io._streams.runs import Run, stored_flat, workshop_for
from meshdp.io._streams.sorting import n_tiles, tile
from meshdp.io._streams.writing import of_part
