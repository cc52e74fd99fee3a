"""The formats that `save` writes: `.mdp`, and PhysicsNeMo's `.pmsh`, `.pdmsh` and Zarr."""

from meshdp.io._stores.arranging import SOURCE_IDS, Arrangement, best_clump, point_deal_for, probes
from meshdp.io._stores.manifest import read_manifest
from meshdp.io._stores.mdp import OUTPUT as MDP_OUTPUT, write_arranged
