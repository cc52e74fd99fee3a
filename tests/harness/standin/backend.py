"""A PrivateUse1 backend that runs torch's CPU kernels, and refuses and counts as CUDA would."""

import threading
import types
import weakref
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.harness.standin import NAME

aten, _CPU = torch.ops.aten, DispatchKeySet(DispatchKey.CPU)
_SET, _HOST = aten.set_.source_Storage_storage_offset._handle.redispatch_boxed, torch.device("cpu")
_alias = torch._C._construct_storage_from_data_pointer
listeners = []  # each is called with what made the host wait, and whether values came to it
_libraries, _thread = [], threading.local()

_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index"}
_SIZED_BY_DATA = {"nonzero", "masked_select", "bincount", "_unique2", "_unique", "unique_dim"}
_SIZED_BY_DATA |= {"unique_consecutive", "unique_dim_consecutive", "equal", "_local_scalar_dense"}
_CHECKED_ON_HOST = {"_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_lstsq"}
_FLOATS_ONLY = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}


def _flagged(x, like):
    if like.is_conj() or like.is_neg():
        torch._C._set_conj(x, like.is_conj())
        torch._C._set_neg(x, like.is_neg())
    return x


def _pointed(x, storage, like):
    _SET(_CPU, x, storage, like.storage_offset(), like.shape, like.stride())
    return _flagged(x, like)


def on_host(x):
    """A CPU tensor with the memory of `x`."""
    storage = x.untyped_storage()
    if (host := getattr(storage, "host", None)) is None:  # torch made it, as for a pickle
        n = storage.nbytes()
        host = _alias(storage.data_ptr(), _HOST, n) if n else torch.UntypedStorage(0)
    empty = torch.empty(0, dtype=x.dtype, device=_HOST)
    return _flagged(empty.set_(host, x.storage_offset(), x.shape, x.stride()), x)


def _storage_of(host):
    storage = host.untyped_storage()
    twin = getattr(storage, "twin", lambda: None)()
    if twin is None or twin.data_ptr() != storage.data_ptr():
        twin = _alias(storage.data_ptr(), torch.device(NAME, 0), storage.nbytes())
        twin.host, storage.twin = storage, weakref.ref(twin)
    return twin


def on_device(y):
    if isinstance(y, (tuple, list)):
        return type(y)(map(on_device, y))
    if not (isinstance(y, Tensor) and y.is_cpu):
        return y
    y = torch.zeros(y.shape, dtype=y.dtype) if y._is_zerotensor() else y
    return _pointed(torch._C._acc.create_empty_tensor((0,), y.dtype), _storage_of(y), y)


def _wait(why, is_copy=False):
    for listener in listeners:
        listener(why, is_copy)


def _check(name, args, kwargs):
    is_unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
    if is_unsized or name in _SIZED_BY_DATA or name in _CHECKED_ON_HOST:
        _wait(name)
    elif name in _FLOATS_ONLY and not (args[0].is_floating_point() or args[0].is_complex()):
        raise NotImplementedError(f"{name} is not implemented for {args[0].dtype} on a GPU")
    elif name in _INDEXING:
        if args[0].is_cpu:
            raise RuntimeError("indices should be on the CPU, as the indexed tensor is")
        indices = [x for x in args[1] if x is not None]
        fills = len(indices) == 1 and len(args) > 2 and args[2].is_cpu and args[2].numel() == 1
        if any(x.is_cpu or (x.dtype == torch.bool and not fills) for x in indices):
            _wait(f"{name} by a mask, or from the host")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")


@cache
def _tensor_places(op):
    slots = enumerate(op._schema.arguments)
    return [i for i, slot in slots if str(slot.type) == "Tensor" and not slot.kwarg_only]


def _run(op, function, *args, **kwargs):
    name, given = op._opname, {}
    _check(name, args, kwargs)
    if function is op and any(not isinstance(args[i], Tensor) for i in _tensor_places(op)):
        function = op.overloadpacket  # a number has taken a tensor's place

    def lowered(x, may_mix=False):
        if isinstance(x, (list, tuple)):
            return [lowered(each, name in _INDEXING) for each in x]
        if isinstance(x, torch.device):
            return torch.device("cpu")
        if not isinstance(x, Tensor):
            return x
        if x.is_cpu and x.ndim and not may_mix:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        host = x if x.is_cpu else on_host(x)
        given[id(host)] = x, host
        return host

    result = function(*map(lowered, args), **{key: lowered(x) for key, x in kwargs.items()})

    def raised(y):
        if isinstance(y, (tuple, list)):
            return type(y)(map(raised, y))
        if id(y) not in given:
            return on_device(y)
        x = given[id(y)][0]
        if x.is_cpu:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        is_same = x.shape == y.shape and x.stride() == y.stride() and x.data_ptr() == y.data_ptr()
        return x if is_same else _pointed(x, _storage_of(y), y)

    return raised(result)


def _copy(source, target, non_blocking=False):
    if target.is_cpu != source.is_cpu and not non_blocking and source.numel():
        _wait("a copy to the host" if target.is_cpu else "a copy from the host", target.is_cpu)
    (target if target.is_cpu else on_host(target)).copy_(
        source if source.is_cpu else on_host(source)
    )
    return target


class Stream:
    """Work is done at once, so a stream only tells which one the work would be on."""

    def __init__(self, device=None, priority=0):
        pass

    def wait_stream(self, other):
        pass

    def synchronize(self):
        _wait("synchronize")


@contextmanager
def _stream(stream):
    before = vars(_thread).get("stream")
    _thread.stream = stream
    try:
        yield
    finally:
        _thread.stream = before


def _module():
    module, default = types.ModuleType(f"torch.{NAME}"), Stream()
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        device=lambda device: nullcontext(),
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        synchronize=lambda device=None: _wait("synchronize"),
        Stream=Stream,
        stream=_stream,
        current_stream=lambda device=None: vars(_thread).get("stream") or default,
    )
    return module


def _cast(op, *args, **kwargs):
    """Autocast, for the products."""
    dtype = torch.get_autocast_dtype(NAME)
    with torch.autocast(NAME, enabled=False):
        is_cast = [isinstance(x, Tensor) and x.dtype == torch.float32 for x in args]
        return op(*(x.to(dtype) if cast else x for x, cast in zip(args, is_cast)), **kwargs)


def _moved_storage(storage, *, device=None, non_blocking=False):
    """For copies and pickles, since torch can't allocate the device's storage by itself."""
    host = getattr(storage, "host", storage)
    rows = torch.empty(0, dtype=torch.uint8, device=host.device).set_(host)
    return rows.to(device or storage.device, copy=True).untyped_storage()


def register(emulated):
    """`emulated` has a function of CPU tensors for each operator that only a GPU has."""
    _setup_privateuseone_for_python_backend(NAME, _module())
    ops, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([ops, others])
    kernels = {aten._copy_from.default: _copy}
    kernels |= {op: partial(_run, op, function) for op, function in emulated.items()}
    kernels[aten.record_stream.default] = lambda x, stream: None
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        space, _, overload = name.partition("::")
        if space == "aten":
            packet, _, overload = overload.partition(".")
            op = getattr(getattr(aten, packet), overload or "default")
            is_view = op.is_view or packet in ("set_", "is_set_to")
            kernels.setdefault(
                op, partial(op._handle.redispatch_boxed, _CPU) if is_view else partial(_run, op, op)
            )
    convolution = aten.convolution.default, aten.convolution_backward.default
    kernels |= {op: partial(_run, op, op) for op in (*convolution, aten.native_layer_norm.default)}
    for op, kernel in kernels.items():
        ops.impl(op, kernel, "PrivateUse1")
    for lazy_sign in ("Conjugate", "Negative"):  # or else a copy would first make a copy
        ops.impl("_copy_from", torch.library.fallthrough_kernel, lazy_sign)
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in ("linear", "matmul", "mm", "bmm", "addmm", "scaled_dot_product_attention"):
        ops.impl(name, partial(_cast, getattr(aten, name).default), "AutocastPrivateUse1")
    torch.UntypedStorage.clone = torch.UntypedStorage.to = _moved_storage
    Tensor.pin_memory = Tensor.clone
    Tensor.record_stream = lambda x, stream: setattr(x.untyped_storage(), "user", stream)
