"""Calling compiled CPU kernels without importing Warp.

To find a module in its cache, Warp must be imported, and must parse and hash the module's source.
That takes longer than most jobs. So once it has done so, an entry of our own notes the object file
and each kernel's symbol and parameters, and later processes hand that file to Warp's linker. An
entry holds while no source that was then imported has a new size or time, which is also Python's
rule for bytecode.
"""

import ctypes
import hashlib
import json
import os
import secrets
import sys
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from meshdp.core.kernels.compiling import BOUNDS_VARIABLE, is_switched_on, start_warp
from meshdp.core.kernels.packing import Packers, Parameter

_STARTED = time.time_ns()


class _Bounds(ctypes.Structure):
    _fields_ = (("shape", ctypes.c_uint32), ("size", ctypes.c_size_t), ("step", ctypes.c_size_t))


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("grad", ctypes.c_uint64),
        ("shape", ctypes.c_int32 * 4),
        ("strides", ctypes.c_int32 * 4),
        ("ndim", ctypes.c_uint16),
        ("flags", ctypes.c_uint16),
    )

    def __init__(self, data: int, grad: int, ndim: int, shape: Any, strides: Any) -> None:
        super().__init__(data, grad, tuple(shape)[:ndim], tuple(strides)[:ndim], ndim)


def _type_of(parameter: Parameter) -> Any:
    if isinstance(parameter, dict):
        fields = [(name, _type_of(field)) for name, field in parameter.items()]
        return type("Struct", (ctypes.Structure,), {"_fields_": fields})
    if isinstance(parameter, list):
        return _Array
    name, _, length = parameter.partition(" ")
    return getattr(ctypes, name) * int(length) if length else getattr(ctypes, name)


class Linked:
    """A kernel of an entry that has been linked. The launcher gives its first `n_first` values."""

    def __init__(self, entry: dict, name: str, n_first: int) -> None:
        symbol, parameters = entry["kernels"][name]
        address = _linker().wp_lookup(entry["handle"], f"{symbol}_cpu_forward".encode())
        self._call, self._arguments = ctypes.CFUNCTYPE(None)(address), _type_of(parameters)
        self.pack = Packers(name, parameters, [x for _, x in self._arguments._fields_], n_first)

    def run(self, n: int, first: Sequence[int], packed: list[Any]) -> None:
        self._call(ctypes.byref(_Bounds(n, n, 1)), ctypes.byref(self._arguments(*first, *packed)))


def _linker_file() -> Path:
    spec = find_spec("warp")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).with_name("bin") / "warp-clang.so"


@cache
def _linker() -> Any:
    linker = ctypes.CDLL(str(_linker_file()))
    linker.wp_get_host_cpu_features.restype = ctypes.c_char_p
    linker.wp_lookup.restype = ctypes.c_uint64
    if "warp" in sys.modules:
        start_warp()
    else:  # it insists on five functions that only blocks of threads call. Warp will replace them
        never = ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p)
        linker.wp_llvm_set_cpu_block_runtime((ctypes.c_void_p * 5)(*[never] * 5))
    return linker


def _imported_files() -> list[str]:
    """The sources that a module which has been imported may depend on."""
    modules = [x for name, x in sys.modules.copy().items() if name.startswith("meshdp.")]
    header = Path(__file__).with_name("dialect") / "indexing.h"
    files = [_linker_file(), header, *(vars(x).get("__file__") for x in modules)]
    return sorted({str(file) for file in files if file})


@cache
def _state(file: str) -> tuple[int, int]:
    stat = os.stat(file)
    return stat.st_size, stat.st_mtime_ns


def _stamp(files: list[str]) -> str:
    return hashlib.sha256(repr([*map(_state, files)]).encode()).hexdigest()


@cache
def _folder() -> Path:
    """Each installation, and each kind of CPU that shares the cache, has its own."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "warp")
    kind = __file__, _linker().wp_get_host_cpu_features(), is_switched_on(BOUNDS_VARIABLE)
    name = f"meshdp-{hashlib.sha256(repr(kind).encode()).hexdigest()[:16]}"
    return Path(os.environ.get("WARP_CACHE_PATH", caches), name)


def _sealed(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text) + text


def note(alias: str, binary: str, kernels: dict[str, tuple[str, dict[str, Parameter]]]) -> None:
    """Of a module that Warp has just loaded. A cache that is complete may be read-only."""
    with suppress(OSError):
        files = _imported_files()
        if not any(_STARTED < _state(file)[1] <= time.time_ns() for file in files):
            crc = zlib.crc32(Path(binary).read_bytes())
            entry = dict(files=files, stamp=_stamp(files), binary=binary, crc=crc)
            _folder().mkdir(parents=True, exist_ok=True)
            draft = _folder() / secrets.token_hex(8)
            draft.write_bytes(_sealed(json.dumps(entry | {"kernels": kernels}).encode()))
            draft.replace(_folder() / alias)


@cache
def linked_entry(alias: str) -> dict | None:
    """None if the entry is missing, stale or damaged. Call it under `WARP_LOCK`."""
    try:
        text = (_folder() / alias).read_bytes()
        entry = json.loads(text[8:]) if text == _sealed(text[8:]) else {}
        if entry.get("stamp") != _stamp(entry.get("files", [])):
            return None
        binary = Path(entry["binary"]).read_bytes()
    except (OSError, AttributeError):  # the latter from a Warp whose linker has other functions
        return None
    entry["handle"], size = f"{alias}.{secrets.token_hex(4)}".encode(), ctypes.c_size_t(len(binary))
    if zlib.crc32(binary) != entry["crc"]:
        return None
    return None if _linker().wp_load_obj_from_bytes(binary, size, entry["handle"], 0) else entry
