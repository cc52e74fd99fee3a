"""Ranks: the only code that calls the collectives of `torch.distributed`."""

from meshdp.core.background import in_background, is_compiling
from meshdp.core.comm.counters import Traffic, traffic
from meshdp.core.comm.group import (
    SOLO,
    TRANSPORTS,
    Group,
    as_bytes,
    current_device,
    group_of,
    is_debugging,
    on_device,
    portable,
    require_same_values,
)
from meshdp.core.comm.guard import guarded, prepare_guard
from meshdp.core.comm.pattern import Pattern
from meshdp.core.comm.progress import Progress
from meshdp.core.comm.transport import (
    Pending,
    agreed_pattern,
    all_gather_rows,
    exchange,
    inboxes_of,
    start_exchange,
    start_ring_step,
)
from meshdp.core.comm.unsigned import SIGNED, picklable, pickled
