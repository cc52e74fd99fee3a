"""Starting ranks, and counting what they send."""

from meshdp.comm._launch import launch
from meshdp.comm._start import checked_device as checked_device, init
from meshdp.core import released_as
from meshdp.core.comm import Group, Traffic, traffic

__all__ = ["Traffic", "init", "launch", "traffic"]


released_as("meshdp.comm._traffic", Traffic, traffic)
released_as("meshdp.comm._group", Group)
