"""Merging points, removing bad cells, orienting, and filling holes."""

__all__: list[str] = []
