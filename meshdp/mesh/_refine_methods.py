"""Mesh's refine methods."""


class RefineMethods:
    pass
