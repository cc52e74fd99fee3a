"""Each rank's piece of a file: assembling them into a mesh, and writing rows in sections."""

from meshdp.io._pieces.assembly import assemble, nested
from meshdp.io._pieces.notes import parsed_note
from meshdp.io._pieces.piece import (
    GHOSTS,
    MOST_POLYHEDRON_CORNERS,
    Faces,
    FieldInfo,
    FileInfo,
    Piece,
    Request,
    file_info,
)
from meshdp.io._pieces.sections import (
    Rows,
    batches,
    binary_rows,
    constant,
    own_patch_ids,
    own_rows,
    points_in_3d,
    text_rows,
    write_sections,
)
