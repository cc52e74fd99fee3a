"""Going through files that are larger than memory, a chunk at a time."""

from meshdp.io._streams.pairs import paired_chunks, read_pair, read_run
