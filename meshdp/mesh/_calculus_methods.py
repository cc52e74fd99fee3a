"""Mesh's calculus methods."""


class CalculusMethods:
    pass
