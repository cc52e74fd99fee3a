"""A binary tree over one rank's points or cells, and the tops of it that all ranks hold.

Items are sorted by Morton key and split at the highest bit that differs. Nodes are numbered
level by level, so that a level is one kernel launch and the top of the tree is its first rows.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import Kernels, constant, empty, launch, longs
from meshdp.core.rows import Ragged
from meshdp.core.simplices import in_3d

# A link is (first item, count) for a leaf, (first of two children, INNER), or (_, REMOTE) for a
# node of another rank's top whose content is not here.
INNER, REMOTE = -1, -2
MOST_LEVELS = 126
_HALVE_FROM = MOST_LEVELS - 31  # from this level on runs are cut in half, which bounds the depth
_TOP_NODES = 63
_BLOCK = 1024
_FEW_QUERIES = 1024  # not worth sorting


class Structure(NamedTuple):
    """What stays when the points move."""

    links: Tensor  # (n_nodes, 2) int32
    levels: tuple[int, ...]  # where each level starts, and the last one ends
    order: Tensor  # the items in leaf order
    has_pile: bool = False  # whether very many items are in one place


class Tree(NamedTuple):
    """Fitted nodes.

    Trees over surfaces and clouds have discs. A node's three rows there are its centroid, its unit
    mean normal, and the radius, half thickness and projected area of the disc that holds it.
    """

    links: Tensor
    boxes: Tensor  # (n_nodes, 2, 3), in the points' dtype
    discs: Tensor  # (n_nodes or 0, 3, 3) float64


def kernels(name: str, like: Tensor) -> Any:
    return Kernels(f"meshdp.spatial._{name}_kernels", like.dtype)


def tree_points(x: Tensor) -> Tensor:
    """The first three columns, padded with zeros, in a dtype that the kernels take."""
    x = x.detach()[:, :3]
    return in_3d(x if x.dtype == torch.float64 else x.float())


def _morton_keys(points: Tensor, boxes: Tensor, box_of: Tensor | None = None) -> Tensor:
    keys = empty((len(points),), torch.int32, points.device)
    box_of = keys.new_empty(0, dtype=torch.int64) if box_of is None else box_of
    launch(
        kernels("tree", points).morton_keys,
        len(keys),
        points=points,
        boxes=boxes,
        box_of=box_of,
        keys=keys,
    )
    return keys


def _morton_sort(points: Tensor) -> tuple[Tensor, Tensor]:
    blocks = points.new_empty((len(points) // _BLOCK + 1, 2, 3), dtype=torch.float64)
    launch(
        kernels("tree", points).block_bounds,
        len(blocks),
        points=points,
        size=_BLOCK,
        out=blocks,
        grain=32,
    )
    box = torch.stack([blocks[:, 0].amin(0), blocks[:, 1].amax(0)])
    keys, order = (empty((len(points),), kind, box.device) for kind in (torch.int32, torch.int64))
    torch.sort(_morton_keys(points, box[None]), stable=True, out=(keys, order))
    return keys, order


def walk(kernel: Any, rows: Tensor, **args: Any) -> None:
    """Run a search kernel on queries, in an order that keeps successive ones close together."""
    if len(rows) > _FEW_QUERIES:
        order = _morton_sort(tree_points(rows))[1]
    else:
        order = torch.arange(len(rows), device=rows.device)
    launch(kernel, len(rows), order=order, rows=rows, **args, grain=128, chunks_per_thread=8)


def _refine_keys(centres: Tensor, keys: Tensor, order: Tensor, runs: Tensor) -> bool:
    """Give runs of equal keys new ones, in their own bounding boxes, and sort each run again.

    So resolution follows density, however graded the items are. Returns whether any run is a pile.
    """
    first, count = runs.long().unbind(1)
    run = torch.repeat_interleave(count)
    position = torch.arange(len(run), device=run.device) - (count.cumsum(0) - count)[run]
    at = first[run] + position
    items = order[at]
    points = centres[items]
    ends = [torch.segment_reduce(points, end, lengths=count, unsafe=True) for end in ("min", "max")]
    fresh = _morton_keys(points, torch.stack(ends, 1).double(), run)
    is_one_point = (ends[0] == ends[1]).all(1)
    fresh = torch.where(is_one_point[run], position.int(), fresh)
    inner = (run << 31).add_(fresh).argsort(stable=True)
    keys[at], order[at] = fresh[inner], items[inner]
    return bool(is_one_point.any())


def build_structure(centres: Tensor, leaf_size: int) -> Structure:
    """A tree over items at these finite places `(n, 3)`. With none, it is one empty leaf."""
    build = kernels("tree", centres)
    keys, order = _morton_sort(centres)
    runs = constant([[0, len(centres)]], keys.dtype, keys.device)
    links: list[Tensor] = []
    levels, has_pile = [0], False
    while len(runs):
        cuts = runs.new_empty(len(runs))
        cut: dict[str, Any] = dict(
            keys=keys, runs=runs, leaf_size=leaf_size, halve=len(links) >= _HALVE_FROM, cuts=cuts
        )
        launch(build.find_cuts, len(runs), **cut)
        ends = (cuts > 0).cumsum(0, dtype=torch.int32)
        least, n_cuts = torch.stack([cuts.min(), ends[-1]]).tolist()  # a GPU waits once a level
        if least < 0:
            has_pile |= _refine_keys(centres, keys, order, runs[cuts < 0])
            launch(build.find_cuts, len(runs), **cut)
            cuts = torch.where(cuts < 0, runs[:, 1] // 2, cuts)  # too close to tell apart
            ends = (cuts > 0).cumsum(0, dtype=torch.int32)
            n_cuts = int(ends[-1])
        children = runs.new_empty((2 * n_cuts, 2))
        levels.append(levels[-1] + len(runs))
        if len(children):
            launch(
                build.split_runs,
                len(runs),
                runs=runs,
                cuts=cuts,
                ends=ends,
                base=levels[-1],
                children=children,
            )
        links.append(runs)
        runs = children
    return Structure(torch.cat(links), tuple(levels), order, has_pile)


def upwards(kernel: Any, structure: Structure, **args: Any) -> None:
    """Run a fitting kernel on each level, the deepest first."""
    for first, end in reversed(list(pairwise(structure.levels))):
        launch(kernel, end - first, base=first, links=structure.links, **args, grain=2048)


def fit(structure: Structure, points: Tensor, cells: Tensor, with_discs: bool = False) -> Tree:
    """Fit the nodes round `cells`, in leaf order; if those have no columns, round `points`."""
    boxes = empty((len(structure.links), 2, 3), points.dtype, points.device)
    upwards(kernels("tree", points).fit_boxes, structure, points=points, cells=cells, boxes=boxes)
    tree = Tree(structure.links, boxes, boxes.new_empty((0, 3, 3), dtype=torch.float64))
    return tree._replace(discs=fit_discs(structure, boxes, points, cells)) if with_discs else tree


def fit_discs(structure: Structure, boxes: Tensor, points: Tensor, cells: Tensor) -> Tensor:
    discs = empty((len(boxes), 3, 3), torch.float64, points.device)
    areas = discs.new_empty(len(boxes))
    upwards(
        kernels("tree", points).fit_discs,
        structure,
        boxes=boxes,
        points=points,
        cells=cells,
        areas=areas,
        discs=discs,
    )
    return discs


def gather_tops(x: Tensor, group: Group) -> Tensor:
    """Each rank's rows of a value of the nodes, for the top of its tree. A collective."""
    if not len(x):
        return group.all_gather(x)
    padded = x.new_zeros((_TOP_NODES, *x.shape[1:]))
    padded[: len(x)] = x[:_TOP_NODES]
    return group.all_gather(padded)


class Tops(NamedTuple):
    """The first few levels of each rank's tree, and one tree that joins them.

    `boxes` has a heap whose leaves are the ranks, and then the nodes that `links` has for each.
    """

    links: Tensor
    boxes: Tensor


def share_tops(tree: Tree, group: Group) -> Tops:
    """A collective."""
    links = tree.links[:_TOP_NODES].clone()
    is_cut = (links[:, 1] > 0) | (links[:, 0] >= _TOP_NODES)
    links[:, 1].masked_fill_(is_cut, REMOTE)
    links, boxes = (gather_tops(x, group) for x in (links, tree.boxes))
    n_leaves = 1 << (len(links) - 1).bit_length()
    nothing = constant([[torch.inf], [-torch.inf]], boxes.dtype, boxes.device)
    nothing = nothing.expand(n_leaves - len(links), 2, 3)
    levels = [torch.cat([boxes[:, 0], nothing])]
    while len(levels[0]) > 1:
        pairs = levels[0].view(-1, 2, 2, 3)
        levels.insert(0, torch.stack([pairs[:, :, 0].amin(1), pairs[:, :, 1].amax(1)], 1))
    return Tops(links, torch.cat([*levels, boxes.flatten(0, 1)]))


def least_gaps(tops: Tops, rows: Tensor, is_ray: bool = False, first: int = -1) -> Ragged:
    """The ranks whose tops are within each row's limit, or with `first` only the nearest.

    A tie goes to the next rank from `first` on.
    """
    kernel, sizes = kernels("tree", tops.boxes).ranks_in_reach, longs(len(rows), rows)
    given: dict[str, Any] = dict(
        links=tops.links, boxes=tops.boxes, rows=rows, is_ray=is_ray, first=first
    )
    one = longs(len(rows), rows)
    launch(kernel, len(rows), **given, offsets=sizes[:0], sizes=sizes, out=one, grain=2048)
    if not len(rows) or int(sizes.max()) < 2:
        return Ragged(sizes, one[sizes > 0])
    found = Ragged(sizes, longs(int(sizes.sum()), rows))
    launch(
        kernel,
        len(rows),
        **given,
        offsets=found.offsets,
        sizes=sizes.clone(),
        out=found.values,
        grain=2048,
    )
    return found
