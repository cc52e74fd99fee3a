"""Each rank's piece of a file, and their assembly into a mesh."""

from meshdp.io._pieces.assembly import assemble, nested
from meshdp.io._pieces.bundles import Shares, bundled, even_shares, meshes_of, patches_apart
from meshdp.io._pieces.cells import checked_cells
from meshdp.io._pieces.from_faces import cells_of_faces
from meshdp.io._pieces.piece import (
    ALL_TIMES,
    GHOSTS,
    Built,
    Faces,
    FieldInfo,
    FileInfo,
    Listing,
    Markers,
    Member,
    Piece,
    Request,
    domain_info,
    file_info,
)
