"""Formats whose arrays can be read by any rows, so that even a subsample reads only its own."""

from meshdp.io._ranges.cells import cells_in_arrays, clump_points, stored_cells, stored_parts
from meshdp.io._ranges.reading import choose_fields, start_stored, stored_info
from meshdp.io._ranges.rows import RowReader, mapped, with_attached
from meshdp.io._ranges.stored import (
    MEASURE,
    Copies,
    RawArray,
    Span,
    Stored,
    StoredArray,
    StoredMesh,
    Timed,
    Value,
    arrays_in,
    rename,
    walk,
)
