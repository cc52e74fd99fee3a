"""Mesh's polygon methods."""


class PolygonMethods:
    pass
