"""Mesh's repair methods."""

from meshdp.repair import _clean


class RepairMethods:
    clean = _clean.clean
