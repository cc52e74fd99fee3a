"""One clear error, with the path in it, on every rank."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from meshdp.errors import (
    MeshError,
    MeshFileError,
    MeshFileExistsError,
    MeshFileNotFoundError,
    MeshMemoryError,
    MeshOSError,
    RankError,
)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Turn whatever the block raises into a `MeshError` whose message has the path."""
    try:
        yield
    except RankError:
        raise
    except MeshError as error:
        if str(path) not in str(error):
            error.args = (f"{path}: {error}",)
        raise
    except MemoryError as error:
        raise MeshMemoryError(f"{path}: out of memory. {error}") from error
    except OSError as error:
        kinds = {FileNotFoundError: MeshFileNotFoundError, FileExistsError: MeshFileExistsError}
        kind = kinds.get(type(error), MeshOSError if error.errno else MeshFileError)
        other = error.filename and str(error.filename) != str(path)
        where = f" ({Path(str(error.filename)).name})" if other else ""
        raise kind(f"{path}: {error.strerror or error}{where}") from error
    except Warning:  # a caller's filter turned it into an exception
        raise
    except Exception as error:
        raise MeshFileError(f"{path}: {type(error).__name__}: {error}") from error


@contextmanager
def agreed_on(path: Path | str, group: Any) -> Iterator[None]:
    """`naming`, where a failure on any rank raises on all."""
    error = None
    try:
        with naming(path):
            yield
    except RankError:  # there is nobody left to agree with
        raise
    except Exception as caught:
        error = caught
    group.raise_any(error)
