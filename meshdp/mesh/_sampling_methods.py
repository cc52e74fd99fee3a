"""Mesh's sampling methods."""


class SamplingMethods:
    pass
