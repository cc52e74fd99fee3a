"""gloo moves the stand-in's rows, under NCCL's rule: a group's first call waits for all ranks."""

from datetime import timedelta

import torch.distributed as dist
from torch import Tensor

from tests.harness.standin import NAME
from tests.harness.standin.backend import on_host

batches = []  # of the point-to-point calls that were posted together, each as its peers
_connected = set()


def _connect(group):
    group = group or dist.group.WORLD
    if group not in _connected:
        store, key = group.get_group_store(), "standin/connected"
        if store.add(key, 1) == group.size():
            store.set(f"{key}/all", "")
        store.wait([f"{key}/all"], timedelta(seconds=20))
        _connected.add(group)
    return group


def _over_gloo(collective):
    def call(*args, **kwargs):
        tensors = [x for x in args if isinstance(x, Tensor)]
        if tensors[0].device.type == NAME:
            groups = (x for x in (*args, *kwargs.values()) if isinstance(x, dist.ProcessGroup))
            _connect(next(groups, None))
            args = map(_lowered, args)
        return collective(*args, **kwargs)

    return call


def _lowered(x):
    if isinstance(x, list):
        return [_lowered(each) for each in x]
    return on_host(x) if isinstance(x, Tensor) else x


def _batch(calls):
    group = _connect(calls[0].group)
    batches[:] = [*batches[-99:], [call.group_peer for call in calls]]
    return [
        (group.send if call.op is dist.isend else group.recv)(
            [on_host(call.tensor)], call.group_peer, 0
        )
        for call in calls
    ]


def register():
    for name in ("all_reduce", "all_gather", "all_to_all_single", "broadcast"):
        setattr(dist, name, _over_gloo(getattr(dist, name)))
    config = dist.get_backend_config
    dist.batch_isend_irecv = _batch
    dist.get_backend_config = lambda group=None: f"{config(group)},{NAME}:nccl"
