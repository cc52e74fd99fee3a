"""Mesh's drawing methods."""


class DrawingMethods:
    pass
