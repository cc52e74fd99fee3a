import pytest
import torch

from meshdp import Mesh, datapipes, neighbors, primitives, sampling, spatial
from meshdp.errors import MeshValueError
from meshdp.remeshing import coarsen

F64 = {"dtype": torch.float64}


def means(x, labels):
    counts = torch.bincount(labels)[:, None]
    return x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x) / counts


def test_levels_are_contractions(mode):
    sheet = primitives.plane(7, 7, **F64)
    two_sheets = Mesh.merge([sheet, sheet.translate([0, 0, 1e-4])])
    for dense, sizes in ((two_sheets, [32, 8]), (primitives.hexahedral_box(3, **F64), [16, 4])):
        dense.point_data["twice"] = 2 * dense.points
        points = mode.leaf(dense.points)
        levels = coarsen(mode.shard(dense).replace(points=points), 0.25, levels=2)
        assert [level.mesh.n_points for level in levels] == sizes
        finer = dense.to_edge_graph()
        for level in levels:
            mesh, cluster = mode.full(level.mesh.detach()), mode.full(level.cluster)
            mode.check(mesh.points, means(finer.points, cluster))
            mode.check(mesh.point_data["twice"], 2 * mesh.points)
            ends = cluster[finer.cells].sort(1).values
            is_inner = ends[:, 0] == ends[:, 1]
            mode.check(mesh.cells, ends[~is_inner].unique(dim=0))
            parts = Mesh(finer.points, finer.cells[is_inner])
            n_alone = int((torch.bincount(cluster) == 1).sum())
            assert neighbors.connected_components(parts).max() + 1 + n_alone == mesh.n_points
            finer = mesh
        levels[0].mesh.points[levels[0].cluster].sum().backward()
        mode.check(points.grad, torch.ones_like(dense.points))
    assert coarsen(dense, 4)[0].mesh.n_points == 16
    with pytest.warns(UserWarning, match="stopped at 2 points, not 1"):
        coarsen(mode.shard(two_sheets), 1e-3)
    for message, mesh, ratio in (("positive", sheet, 0), ("no edges", sheet.to_point_cloud(), 0.5)):
        with pytest.raises(MeshValueError, match=message):
            coarsen(mode.shard(mesh), ratio)


def plain_farthest(points, n, first):
    ids, gaps = [first], torch.full((len(points),), torch.inf, **F64)
    while len(ids) < n:
        gaps = torch.minimum(gaps, (points.double() - points[ids[-1]]).square().sum(1))
        gaps[ids[-1]] = -1
        ids.append(int(gaps.argmax()))
    return ids


def test_farthest_points_and_voxels(mode):
    """Whole numbers give copies and ties."""
    random, grid = torch.randn(9000, 3), torch.randint(0, 5, (6000, 2)).double()
    for points, n in ((random, 300), (grid, 60), (random[:7], 7)):
        ids = sampling.farthest_points(mode.shard(points), n, start=5)
        mode.check(ids, plain_farthest(points, n, 5))
    assert len(sampling.farthest_points(mode.shard(random[:0]), 0)) == 0

    labels = mode.full(sampling.voxel_clusters(mode.shard(grid), (2, 3)))
    numbers = {}
    mode.check(
        labels, [numbers.setdefault((x // 2, y // 3), len(numbers)) for x, y in grid.tolist()]
    )
    assert sampling.voxel_clusters(mode.shard(grid), 3, origin=-2).max() == 8
    for message, call in {
        "only 6000 points": lambda x: sampling.farthest_points(x, 6001),
        "start must be": lambda x: sampling.farthest_points(x, 2, start=-1),
        "finite": lambda x: sampling.farthest_points(x.log(), 2),
        "positive": lambda x: sampling.voxel_clusters(x, 0),
        "too small": lambda x: sampling.voxel_clusters(x, 1e-300),
        "NaN": lambda x: sampling.voxel_clusters(x.log(), 1),
    }.items():
        with pytest.raises(MeshValueError, match=message):
            call(mode.shard(grid))


def test_graphs_and_the_point_index(mode):
    dense = torch.randn(60, 3, **F64)
    dense[50:] = dense[0]
    gaps, ids = (dense[:, None] - dense).norm(dim=2), torch.arange(60)
    points, apart = mode.shard(dense), gaps + torch.diag(torch.full((60,), torch.inf))
    ordered, nearest = apart.sort(stable=True)
    edges = torch.stack([nearest, ids[:, None].expand(60, 60)])
    mode.check(spatial.knn_graph(points, 3), edges[..., :3].flatten(1))
    mode.check(spatial.radius_graph(points, 0.8), edges[:, ordered <= 0.8])
    few = spatial.radius_graph(points, 0.8, max_neighbors=2)
    mode.check(few, edges[..., :2][:, ordered[:, :2] <= 0.8])
    mode.check(spatial.knn_graph(points, 1, loop=True), ids.expand(2, 60))
    with pytest.raises(MeshValueError, match="only 59 neighbours"):
        spatial.knn_graph(points, 60)

    leaf, queries = mode.leaf(dense), mode.shard(dense[:9] + 0.1)
    index = spatial.PointIndex(leaf)
    ours, theirs = index.knn(queries, 4), spatial.knn(leaf, queries, 4)
    mode.check(ours.indices, theirs.indices)
    mode.check(*(torch.autograd.grad(x.distances.sum(), leaf)[0] for x in (ours, theirs)))
    with torch.no_grad():
        leaf.zero_()
    mode.check(index.radius_search(queries, 0.7, 3), spatial.radius_search(points, queries, 0.7, 3))
    within = index.radius_search(queries, 0.7), spatial.radius_search(points, queries, 0.7)
    mode.check(within[0].indices, within[1].indices)


@pytest.mark.ranks(0, 3)
def test_transforms(mode):
    dense = primitives.icosphere(1, **F64)
    dense.point_data["x"] = dense.points
    mesh = mode.shard(dense)
    assert [datapipes.DecimateMesh(n)(mesh).n_cells for n in (70, 100)] == [70, 80]
    coarse = mode.full(datapipes.CoarsenMesh(0.5)(mesh))
    clusters = mode.full(datapipes.ComputeClusters(0.5, levels=2)(mesh).point_data["cluster"])
    mode.check(coarse.point_data["x"], means(dense.points, clusters[:, 0]))
    assert clusters.amax(0).tolist() == [20, 9]
    cloud = datapipes.SampleFarthestPoints(9)(mesh)
    mode.check(cloud.point_data["source_point"], sampling.farthest_points(dense.points, 9))
    mode.check(cloud.point_data["x"], cloud.points)
    voxels = datapipes.VoxelDownsample(0.7)(mesh)
    mode.check(
        voxels.point_data["x"], means(dense.points, sampling.voxel_clusters(dense.points, 0.7))
    )
    mode.check(datapipes.ComputeKNNGraph(3)(mesh).cells, spatial.knn_graph(dense.points, 3).T)
    assert datapipes.ComputeRadiusGraph(0.7)(mesh).n_cells == 240
