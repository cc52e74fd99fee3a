"""Reading a CFD run as a domain: from one source that has parts, or from a layout of files."""

from meshdp.io._domains.joining import checked_tables, table_values, with_values
from meshdp.io._domains.layouts import checked_layout, entries, one_file_of
from meshdp.io._domains.reading import has_parts, missing_results, read_domain, start_domain
