"""Mesh's repair methods."""


class RepairMethods:
    pass
