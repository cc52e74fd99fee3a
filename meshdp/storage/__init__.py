"""The `.mdp` format behind `Mesh.save` and `Mesh.load`. docs/mdp-format.md specifies it."""

from meshdp.storage._load import (
    listed_contents as listed_contents,
    load as load,
    start_load as start_load,
)
from meshdp.storage._save import save as save

__all__: list[str] = []
