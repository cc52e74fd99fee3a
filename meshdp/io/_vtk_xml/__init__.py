"""VTK XML, which meshdp reads and writes itself, by range."""
