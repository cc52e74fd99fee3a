"""A tree over each rank's points, and the two searches of all ranks' trees.

An entry is a float64 pair: a squared distance and a global id.
"""

from functools import partial

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import empty, free_bytes, launch
from meshdp.core.rows import Layout, best_answers, listed_answers, offsets_of, take_rows
from meshdp.errors import MeshMemoryError
from meshdp.spatial._bvh import check_finite
from meshdp.spatial._tree import (
    build_structure,
    fit,
    kernels,
    least_gaps,
    share_tops,
    tree_points,
    walk,
)

LEAF_SIZE = 48
_SURE_TO_FIT = 1 << 28  # bytes
_BYTES_PER_PAIR = 32  # an entry, and the id and distance that are made from it
_MOST_ENTRIES = (1 << 30) - 1  # in one launch


def _check_room(n_entries: int, device: torch.device, askers: Group) -> None:
    need = n_entries * _BYTES_PER_PAIR
    with askers.agreed():
        if n_entries > _MOST_ENTRIES or (need > _SURE_TO_FIT and need > free_bytes(device)):
            raise MeshMemoryError(
                f"the search would give one rank {n_entries} neighbours or more, which can't fit: "
                "ask for fewer, with a smaller radius, max_points or k, or use more ranks"
            )


class Cloud:
    """Built from this rank's points. That and both searches are collectives.

    `askers` is the group of the queries, which have ranks even if the points are replicated.
    """

    def __init__(self, points: Tensor, group: Group) -> None:
        with group.agreed():
            check_finite(points, "points")
        first_three = tree_points(points)
        structure = build_structure(first_three, LEAF_SIZE)
        ordered = take_rows(first_three, structure.order)
        further = points[:, 3:].index_select(0, structure.order).to(ordered.dtype)
        tree = fit(structure, ordered, structure.links.new_empty((0, 0)), with_discs=True)
        ids = structure.order.add_(Layout.of_local(group, len(points)).start)
        self._group, self._tops = group, share_tops(tree._replace(discs=tree.discs[:0]), group)
        self._arrays = dict(
            links=tree.links, boxes=tree.boxes, points=ordered.view(-1), further=further, ids=ids
        )
        self._discs = tree.discs
        self._kernels = kernels("point", ordered)

    def _sort(self, offsets: Tensor, entries: Tensor) -> None:
        n_runs = len(offsets) - 1
        launch(
            self._kernels.sort_runs,
            n_runs,
            offsets=offsets,
            entries=entries,
            grain=256,
            chunks_per_thread=8,
        )

    def _visit_first(self, rows: Tensor, k: int, entries: Tensor) -> None:
        walk(self._kernels.nearest, rows, **self._arrays, discs=self._discs, k=k, entries=entries)

    def _limit_after(self, best: Tensor) -> Tensor:
        """The squared distance beyond which no point can improve on these entries."""
        return best[:, -1, 0]

    def nearest(self, rows: Tensor, k: int, askers: Group) -> Tensor:
        """`(n, k, 2)`: each row's k first entries within its limit, padded with (inf, -1)."""
        _check_room(len(rows) * k, rows.device, askers)
        if k == 0:
            return rows.new_empty((len(rows), 0, 2))

        def search(arrived: Tensor) -> Tensor:
            entries = empty((len(arrived), k, 2), rows.dtype, rows.device)
            self._visit_first(arrived, k, entries.view(-1, 2))
            return entries

        def combine(ours: Tensor, theirs: Tensor) -> Tensor:
            both = torch.cat([ours, theirs], 1)
            self._sort(torch.arange(len(both) + 1, device=both.device) * 2 * k, both.view(-1, 2))
            return both[:, :k]

        miss = rows.new_tensor([torch.inf, -1]).expand(k, 2)
        return best_answers(
            self._group,
            self._tops,
            least_gaps,
            rows,
            search,
            miss,
            combine,
            self._limit_after,
        )

    def _visit_within(self, rows: Tensor, offsets: Tensor, entries: Tensor) -> Tensor:
        counts = rows.new_empty(len(rows), dtype=torch.int32)
        walk(
            self._kernels.within,
            rows,
            **self._arrays,
            offsets=offsets,
            entries=entries,
            counts=counts,
        )
        return counts

    def _count(self, rows: Tensor) -> Tensor:
        return self._visit_within(rows, rows.new_empty(0, dtype=torch.int64), rows.new_empty(0, 2))

    def _list(self, counted: Tensor) -> Tensor:
        """The entries of rows that have their count in front, unsorted within each row."""
        offsets = offsets_of(counted[:, 0].long())
        entries = empty((int(offsets[-1]), 2), counted.dtype, counted.device)
        self._visit_within(counted[:, 1:].contiguous(), offsets, entries)
        return entries

    def within(self, rows: Tensor, askers: Group) -> tuple[Tensor, Tensor]:
        """How many points lie within each row's limit, and their sorted entries, row by row."""
        check = partial(_check_room, device=rows.device, askers=askers)
        found = listed_answers(
            self._group, self._tops, least_gaps, rows, self._count, self._list, check
        )
        self._sort(found.offsets, found.values)
        return found.sizes, found.values
