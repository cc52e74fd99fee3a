"""Joining the ranks' pieces into a Mesh."""


def assemble(piece, request):
    raise NotImplementedError


def nested(flat):
    raise NotImplementedError
