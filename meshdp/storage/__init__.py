"""The `.mdp` format behind `Mesh.save` and `Mesh.load`. docs/mdp-format.md specifies it."""

__all__: list[str] = []
