"""Mesh's topology methods."""

from meshdp import boundaries, neighbors, validation


class TopologyMethods:
    get_point_to_points_adjacency = neighbors.get_point_to_points_adjacency
    get_point_to_cells_adjacency = neighbors.get_point_to_cells_adjacency
    get_cell_to_cells_adjacency = neighbors.get_cell_to_cells_adjacency
    get_cell_to_points_adjacency = neighbors.get_cell_to_points_adjacency

    get_facet_mesh = neighbors.get_facet_mesh
    to_edge_graph = neighbors.to_edge_graph
    to_dual_graph = neighbors.to_dual_graph
    to_point_cloud = neighbors.to_point_cloud
    local_patch = neighbors.local_patch

    get_boundary_mesh = boundaries.get_boundary_mesh
    is_watertight = boundaries.is_watertight
    is_manifold = boundaries.is_manifold

    quality_metrics = property(validation.quality_metrics)
    statistics = property(validation.statistics)
    validate = validation.validate
