"""Mesh's file methods."""


class FileMethods:
    pass
