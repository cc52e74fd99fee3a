"""Reading a CFD run as a domain: from one source that has parts, or from a layout of files."""

from meshdp.io._domains.layouts import checked_layout
from meshdp.io._domains.reading import has_parts, read_domain, start_domain
