"""Running a command on a test's own ranks, without starting processes."""

import json

import meshdp
from meshdp.cli._main import execute
from meshdp.cli._parser import build_parser
from meshdp.cli._report import as_json


def command(mode, *argv):
    """The JSON object that the command prints."""
    options = build_parser().parse_args([str(word) for word in argv])
    return json.loads(as_json(execute(mode.dm, options)))


def saved(mode, mesh, path):
    mode.once(lambda: meshdp.write(mesh, path))
    return path
