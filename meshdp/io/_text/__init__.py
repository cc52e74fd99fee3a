"""Reading text files by kernels: lines, tokens and numbers."""

from meshdp.io._text.lines import Text, chunks_of, read_chunks, spans
