"""Mesh's topology methods."""


class TopologyMethods:
    pass
