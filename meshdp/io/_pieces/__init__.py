"""Each rank's piece of a file, and their assembly into a mesh."""

from meshdp.io._pieces.assembly import assemble, nested
from meshdp.io._pieces.piece import GHOSTS, Faces, FieldInfo, FileInfo, Piece, Request, file_info
from meshdp.io._pieces.times import TIME, chosen_time, same_time, time_value
