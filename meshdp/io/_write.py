"""Writing any format, so that a failed or killed write leaves the old output whole."""

from __future__ import annotations

import ctypes
import gzip
import inspect
import os
import re
import secrets
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from meshdp._arguments import checked_path
from meshdp.errors import (
    MeshError,
    MeshFileExistsError,
    MeshFileNotFoundError,
    MeshOSError,
    MeshTypeError,
    RankError,
)
from meshdp.io._failures import agreed_on, naming
from meshdp.io._formats import Format, format_of
from meshdp.mesh import Mesh
from meshdp.storage._files import sync

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE, for Linux's renameat2


def write(mesh: Mesh, path: str | os.PathLike, *, overwrite: bool = False, **options: Any) -> None:
    """Write a mesh in the format that the extension names; add ".gz" to compress it.

    For a sharded mesh every rank calls, and all must see one file system. The output is built in
    a hidden folder beside `path` and moved into place once all ranks have succeeded, so a failed
    or killed write leaves the old output whole.

    Parameters
    ----------
    mesh : Mesh
    path : path
    overwrite : bool
        Without it, an existing output raises `MeshFileExistsError`.
    **options
        The format's own, such as `compress=True` for VTK XML. docs/files.md lists them.
    """
    if not isinstance(mesh, Mesh):
        raise MeshTypeError(f"write takes a Mesh and then a path, got {type(mesh).__name__}")
    group = mesh._group
    with group.agreed():
        file = checked_path(path)
    group.require_same_entries({"path": str(file), "overwrite": overwrite, "options": options})
    with agreed_on(file, group):
        kind = format_of(file, writing=True)
        _check_options(kind, options)
        if not file.parent.is_dir():
            raise MeshFileNotFoundError(f"the folder {file.parent} doesn't exist")
    if kind.module_name == "_mdp":  # commits through its own manifest
        with naming(file):
            return kind.module.write(mesh, file, overwrite=overwrite, **options)
    with torch.no_grad():
        mesh = mesh.detach()  # also lays out fields that were assigned as plain tensors
    target = Path(os.path.realpath(file))  # a link's file is replaced, not the link
    stage = target.parent / group.broadcast_object(_stage_prefix(target) + secrets.token_hex(4))
    failure = None
    try:
        with agreed_on(file, group):
            if group.rank == 0:
                _check_target(target, kind, overwrite)
                stage.mkdir()
        staged = stage / (file.stem if kind.gzipped else file.name)
        with agreed_on(file, group):
            kind.module.write(mesh, staged, **options)
        with agreed_on(file, group):
            if group.rank == 0:
                _commit(_gzipped(staged) if kind.gzipped else staged, target, kind, overwrite)
    except RankError:
        raise
    except MeshError as error:  # all ranks have it, and wait for the stage to go
        failure = error
    finally:
        if group.rank == 0:
            shutil.rmtree(stage, ignore_errors=True)
    group.barrier()
    if failure is not None:
        raise failure


def _check_options(kind: Format, options: dict[str, Any]) -> None:
    parameters = inspect.signature(kind.module.write).parameters.values()
    known = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            raise MeshTypeError(f"no option {name!r}: this format takes {known or 'none'}")


def _stage_prefix(target: Path) -> str:
    return f".meshdp-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _check_target(target: Path, kind: Format, overwrite: bool) -> None:
    if not target.exists():
        return
    if not overwrite:
        raise MeshFileExistsError("the output exists; pass overwrite=True to replace it")
    holds_mesh = kind.module_name == "_pmsh" and (target / "meta.json").exists()
    if not (target.is_file() or holds_mesh):
        raise MeshOSError("the output exists and is not a mesh of this format; remove it first")


def _gzipped(plain: Path) -> Path:
    packed = plain.with_name(plain.name + ".gz")
    with plain.open("rb") as source, gzip.GzipFile(packed, "wb", 6, mtime=0) as target:
        shutil.copyfileobj(source, target, 1 << 20)
    plain.unlink()
    return packed


def _commit(staged: Path, target: Path, kind: Format, overwrite: bool) -> None:
    for path in staged.parent.rglob("*"):
        sync(path)  # a full disk may show only now
    _check_target(target, kind, overwrite)
    old: list[Path] = []
    if target.exists():
        with suppress(Exception):  # a damaged output owns nothing
            old = kind.module.companions(target)
        if target.is_file() and staged.is_file():
            shutil.copymode(target, staged)
    beside = [path for path in staged.parent.iterdir() if path != staged]
    for path in beside:
        _replace(path, target.parent / path.name)
    _replace(staged, target)
    with suppress(OSError):  # some file systems can't sync a folder
        sync(target.parent)
    killed = re.compile(re.escape(_stage_prefix(target)) + "[0-9a-f]{8}")
    old += [path for path in target.parent.iterdir() if killed.fullmatch(path.name)]
    for path in old:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.name not in {new.name for new in beside}:
            path.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    """`os.replace`, for folders too. An old folder ends up beside `source`."""
    if not (target.exists() and (source.is_dir() or target.is_dir())):
        return os.replace(source, target)
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    here = _CURRENT_FOLDER
    if swap and swap(here, os.fsencode(source), here, os.fsencode(target), _EXCHANGE) == 0:
        return
    aside = source.with_name(source.name + ".old")
    os.rename(target, aside)
    try:
        os.rename(source, target)
    except OSError:
        os.rename(aside, target)
        raise
