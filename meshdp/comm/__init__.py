"""Start-up and communication: the only code that calls `torch.distributed` collectives."""

from meshdp.comm._launch import launch
from meshdp.comm._start import init
from meshdp.comm._traffic import Traffic, traffic

__all__ = ["Traffic", "init", "launch", "traffic"]
