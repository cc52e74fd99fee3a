"""Mesh's drawing methods."""

from meshdp import visualization


class DrawingMethods:
    draw = visualization.draw
