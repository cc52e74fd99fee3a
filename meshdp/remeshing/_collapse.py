"""Collapsing edges in rounds, until so many triangles are left.

In a round each point proposes its cheapest edge, and the cheapest proposals over all ranks compete.
Those that win share no triangle, so they collapse at once, on whichever ranks they lie. Every
choice depends on global ids and values alone.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group, Progress
from meshdp.core.kernels import Kernels, empty, full, launch, longs, zeros
from meshdp.core.rows import Halo, Layout, look_up, offsets_of, positions, sorting_route, take_rows
from meshdp.remeshing._fans import KERNELS as FAN_KERNELS, STALE, Fans, with_neighbours

_KERNELS = Kernels("meshdp.remeshing._collapse_kernels")
_CONTESTS = 3  # in a round; each takes what the last left free
_SHARE = 0.7  # of the collapses still to make, that compete
_FEWEST = 0.02  # of the points, that compete in the last rounds
_SHIFT = 20  # leaves a float32's exponent and three more bits, as the class of a cost
_N_CLASSES = 0x7F800000 >> _SHIFT  # of finite costs
_UNCLAIMED = (1 << 31) - 1


@dataclass
class Rules:
    keeps_rims: bool
    rounding: float  # of the points' dtype

    @property
    def is_single(self) -> bool:
        return self.rounding > 1e-10


def _cheapest(costs: Tensor, n: int, group: Group) -> Tensor:
    """The own rows among about n of least cost, which may be more by those of like cost."""
    classes = costs.view(torch.int32) >> _SHIFT
    counts = group.all_reduce(torch.bincount(classes, minlength=_N_CLASSES + 1)[:_N_CLASSES])
    return positions(classes <= min(int(torch.searchsorted(counts.cumsum(0), n)), _N_CLASSES - 1))


def _within(counts: Tensor, costs: Tensor, most: int, group: Group) -> Tensor:
    """A mask of the cheapest collapses that together remove at most so many triangles."""
    route = sorting_route(costs.view(torch.int32).long()[:, None], group)
    ordered = route.send(counts.long())
    before = Layout.of_local(group, int(ordered.sum())).start
    return route.reply(ordered.cumsum(0) + before <= most)


class Collapses:
    """The state between rounds. Every method is a collective.

    Attributes
    ----------
    fans, layout
        This rank's points, with global ids in their fans. A point stays on its rank.
    n_cells : int
        Over all ranks.
    """

    def __init__(self, fans: Fans, layout: Layout, rules: Rules) -> None:
        self.fans, self.layout, self._rules = fans, layout, rules
        self.n_cells = layout.group.sum(len(fans.ends)) // 3
        self._slots = empty((layout.n_local,), torch.int32, fans.ends.device)
        self._costs = full((layout.n_local,), STALE, torch.float32, fans.ends.device)
        self._merges: list[tuple[Tensor, Layout]] = []  # each round's new ids, and their layout
        self._spares: dict[str, Tensor] = {}
        self._n_rounds, self._progress = 0, Progress(layout.group)

    def _neighbourhood(self) -> tuple[Fans, Halo]:
        own, (near, halo) = self.fans, with_neighbours(self.fans, self.layout)
        launch(
            FAN_KERNELS.classify,
            self.layout.n_local,
            fans=near,
            first=halo.own.start,
            keeps_rims=self._rules.keeps_rims,
            rounding=self._rules.rounding,
            is_new=self._n_rounds == 0,
            quadrics=own.quadrics,
            kinds=own.kinds,
            grain=4096,
        )
        return near._replace(quadrics=halo.gather(own.quadrics), kinds=halo.gather(own.kinds)), halo

    def _propose(self, near: Fans, halo: Halo, most_removed: int) -> None:
        launch(
            _KERNELS.propose,
            self.layout.n_local,
            fans=near,
            first=halo.own.start,
            most_removed=most_removed,
            is_single=self._rules.is_single,
            slots=self._slots,
            costs=self._costs,
            grain=1024,
        )

    def _contests(self, near: Fans, halo: Halo, rows: Tensor) -> tuple[Tensor, Tensor]:
        """How many triangles each own point's edge removes, and the rows whose edge is unsound."""
        device, first, slots, refused = rows.device, halo.own.start, self._slots, [rows[:0]]
        counts = zeros((self.layout.n_local,), torch.uint8, device)
        taken, ids = zeros((halo.n_rows,), torch.int32, device), halo.id_table
        for turn in range(_CONTESTS):
            n, seed = len(rows), _CONTESTS * self._n_rounds + turn
            keys, is_left = empty((n,), torch.int32, device), empty((n,), torch.uint8, device)
            claims = full((halo.n_rows,), _UNCLAIMED, torch.int32, device)
            edges: dict[str, Any] = dict(fans=near, first=first, rows=rows, slots=slots)
            launch(
                _KERNELS.stake,
                n,
                **edges,
                ids=ids,
                seed=seed,
                classes=self._costs.view(torch.int32),
                keys=keys,
                claims=claims,
                grain=n,
            )
            launch(
                _KERNELS.contest,
                n,
                **edges,
                is_single=self._rules.is_single,
                keys=keys,
                claims=halo.gather(halo.collect(claims, "amin")),
                counts=counts,
                taken=taken,
                is_left=is_left,
                grain=2048,
            )
            if turn + 1 < _CONTESTS:
                taken = halo.gather(halo.collect(taken, "amin"))
                launch(_KERNELS.drop_beaten, n, **edges, taken=taken, is_left=is_left, grain=4096)
            rows, outcome = (take_rows(x, positions(is_left)) for x in (rows, is_left))
            if len(rows) and int(outcome.max()) > 1:
                refused.append(rows[outcome > 1])
                rows = rows[outcome == 1]
        return counts, torch.cat(refused)

    def _room_for(self, n_points: int, n_entries: int) -> tuple[Fans, Tensor, Tensor]:
        """The next round's fans, slots and costs, not yet filled in.

        The memory of the round before last is used again, since new pages cost as much as a copy.
        """
        current = dict(self.fans._asdict(), slots=self._slots, costs=self._costs)
        parts = {}
        for name, x in current.items():
            n = n_entries if name in ("ends", "tags") else n_points
            spare = self._spares.get(name, x[:0])
            parts[name] = (
                spare[:n] if len(spare) >= n else empty((n, *x.shape[1:]), x.dtype, x.device)
            )
        self._spares = current
        slots, costs = parts.pop("slots"), parts.pop("costs")
        return Fans(**parts), slots, costs

    def _merge(self, near: Fans, halo: Halo, counts: Tensor, winners: Tensor) -> None:
        device, first, partners = counts.device, halo.own.start, longs(len(winners), winners)
        launch(
            _KERNELS.find_ends,
            len(winners),
            fans=near,
            first=first,
            rows=winners,
            slots=self._slots,
            ends=partners,
        )
        stays = full((halo.n_rows,), 1, torch.uint8, device).index_fill_(0, partners, 0)
        stays = halo.collect(stays, "amin")
        rows = positions(stays)
        layout = Layout.of_local(self.layout.group, len(rows))
        new_ids = full((halo.n_rows,), _UNCLAIMED, torch.int32, device)
        new_ids[halo.own][rows] = torch.arange(
            layout.start, layout.stop, dtype=torch.int32, device=device
        )
        new_ids[partners] = new_ids[winners + first] = ~new_ids[winners + first]
        new_ids = halo.collect(new_ids, "amin")

        sizes = near.spans[:, 1] - near.spans[:, 0]
        room = sizes[halo.own].index_add(0, winners, sizes[partners])
        offsets = offsets_of(take_rows(room, rows))
        fans, slots, costs = self._room_for(n_points=len(rows), n_entries=int(offsets[-1]))
        launch(
            _KERNELS.rebuild,
            len(rows),
            fans=near,
            first=first,
            is_single=self._rules.is_single,
            rows=rows,
            new_ids=halo.gather(new_ids),
            counts=counts,
            offsets=offsets,
            slots=self._slots,
            costs=self._costs,
            out=fans,
            new_slots=slots,
            new_costs=costs,
            grain=4096,
        )
        self.fans, self._slots, self._costs, self.layout = fans, slots, costs, layout
        self._merges.append((new_ids.bitwise_xor_(new_ids >> 31), layout))

    def _round(self, n_excess: int, most_removed: int) -> tuple[int, int]:
        """How many triangles it removed, and how many edges it found unsound.

        With `most_removed`, only sound edges that remove at most so many are proposed.
        """
        self._progress.show(f"decimated to {self.n_cells:,} cells so far")
        group, (near, halo) = self.layout.group, self._neighbourhood()
        self._propose(near, halo, most_removed)
        n_wanted = max(
            int(_SHARE * n_excess / 2), min(int(_FEWEST * self.layout.total), n_excess), 1
        )
        counts, refused = self._contests(near, halo, _cheapest(self._costs, n_wanted, group))
        self._n_rounds += 1
        if len(refused):
            self._costs[refused] = STALE
            self._propose(near, halo, most_removed or 2)
        winners = positions(counts)
        totals = torch.tensor([int(counts[winners].sum()), len(refused)], device="cpu")
        n_removed, n_refused = group.all_reduce(totals).tolist()
        if n_removed > n_excess:
            is_made = _within(
                counts[winners], self._costs[winners], max(n_excess, most_removed), group
            )
            counts[winners[~is_made]], winners = 0, winners[is_made]
            n_removed = group.sum(counts[winners].sum())
        if n_removed:
            self._merge(near, halo, counts, winners)
        self.n_cells -= n_removed
        return n_removed, n_refused

    def _while_any_is_sound(self, n_cells: int, most_removed: int) -> None:
        """A collapse can make edges sound that are too far off to be stale, so all look again."""
        n_before = None
        while n_cells < self.n_cells != n_before:
            n_before = self.n_cells
            self._costs.fill_(STALE)
            while self.n_cells > n_cells:
                n_removed, _ = self._round(self.n_cells - n_cells, most_removed)
                if not (n_removed or self.layout.group.any(self._costs.isfinite().any())):
                    break

    def reduce_to(self, n_cells: int) -> None:
        """Stop there, or one below where every collapse removes two, or when no edge is sound."""
        while self.n_cells > n_cells + 1:  # it is quicker to test only winners, until many fail
            n_removed, n_refused = self._round(self.n_cells - n_cells, 0)
            if n_removed <= 2 * n_refused:
                self._while_any_is_sound(n_cells + 1, 2)
                break
        if self.n_cells == n_cells + 1:
            self._while_any_is_sound(n_cells, 1)
            self._while_any_is_sound(n_cells, 2)

    def followed_back(self, values: Tensor) -> Tensor:
        """For each first point, the value of the point that it has become. Works once."""
        while self._merges:
            new_ids, layout = self._merges.pop()
            values = look_up(values, layout, new_ids)
        return values
