"""Random small meshes and splits for Hypothesis. Every rank draws the same examples."""

from itertools import pairwise

import torch
from hypothesis import HealthCheck, Phase, given, settings, strategies as st

from meshdp import Mesh


def for_all(*strategies, examples=25):
    """Run the decorated function now. It doesn't shrink, since only some ranks may have failed."""
    options = {"derandomize": True, "database": None, "deadline": None, "phases": [Phase.generate]}
    configured = settings(max_examples=examples, suppress_health_check=list(HealthCheck), **options)
    return lambda check: configured(given(*strategies)(check))()


def rows(values, width, most, least=0):
    return st.lists(st.lists(values, min_size=width, max_size=width), min_size=least, max_size=most)


@st.composite
def dirty_meshes(draw, d=2, n_dims=3):
    """On a coarse grid, so that points coincide, and cells collapse, repeat and are flat."""
    points = draw(rows(st.integers(-2, 2), n_dims, 10, least=1))
    cells = draw(rows(st.integers(0, len(points) - 1), d + 1, 14))
    scale = draw(st.sampled_from([1.0, 2.0**-30, 2.0**30]))
    points = torch.tensor(points, dtype=torch.float64) * scale
    return Mesh(points, torch.tensor(cells, dtype=torch.int64).view(-1, d + 1))


# Where the points and the cells are cut, as shares of their number.
splits = rows(st.sampled_from([0, 0.2, 0.5, 0.7, 1]), 2, 2, least=2)


def split(mode, mesh, cuts):
    def sizes(n, shares):
        ends = [0, *sorted(round(n * x) for x in shares[: mode.ranks - 1]), n]
        return [b - a for a, b in pairwise(ends)]

    return mode.shard(mesh, *map(sizes, (mesh.n_points, mesh.n_cells), cuts))
