"""The methods that every kind of mesh has. They are the features' functions."""

from typing import Any

from meshdp import (
    boundaries,
    calculus,
    deformation,
    fields,
    geometry,
    neighbors,
    sampling,
    storage,
    transformations,
    validation,
    visualization,
)
from meshdp.core.cells import MeshBase
from meshdp.mesh import _building


class Members(MeshBase):
    """What `Mesh` and `PolyMesh` share."""

    load: Any = classmethod(storage.load)  # type: ignore[arg-type]
    from_local: Any = classmethod(_building.from_local)  # type: ignore[arg-type]

    shard = transformations.shard
    gather = transformations.gather
    rebalance = transformations.rebalance
    repartition = transformations.repartition
    restore_order = transformations.restore_order
    split = transformations.split

    bounds = property(geometry.bounds)
    cell_centroids = property(geometry.cell_centroids)
    cell_areas = property(geometry.cell_areas)
    cell_normals = property(geometry.cell_normals)
    point_normals = property(geometry.point_normals)
    point_areas = property(geometry.point_areas)
    enclosed_volume = property(geometry.enclosed_volume)
    compute_point_normals = geometry.point_normals

    cell_data_to_point_data = fields.cell_data_to_point_data
    point_data_to_cell_data = fields.point_data_to_cell_data

    translate = transformations.translate
    rotate = transformations.rotate
    scale = transformations.scale
    transform = transformations.transform
    displace = transformations.displace
    flip_normals = transformations.flip_normals

    free_form_deform = deformation.free_form_deform
    morph = deformation.morph
    radial_basis_function_deform = deformation.radial_basis_function_deform
    sobolev_deform = deformation.sobolev_deform
    shrinkwrap = deformation.shrinkwrap

    slice_points = transformations.slice_points
    slice_cells = transformations.slice_cells
    select_patches = transformations.select_patches
    merge = staticmethod(transformations.merge)

    get_point_to_points_adjacency = neighbors.get_point_to_points_adjacency
    get_point_to_cells_adjacency = neighbors.get_point_to_cells_adjacency
    get_cell_to_cells_adjacency = neighbors.get_cell_to_cells_adjacency
    get_cell_to_points_adjacency = neighbors.get_cell_to_points_adjacency

    get_facet_mesh = neighbors.get_facet_mesh
    to_edge_graph = neighbors.to_edge_graph
    to_dual_graph = neighbors.to_dual_graph
    to_point_cloud = neighbors.to_point_cloud

    get_boundary_mesh = boundaries.get_boundary_mesh
    is_watertight = boundaries.is_watertight

    quality_metrics = property(validation.quality_metrics)
    statistics = property(validation.statistics)
    validate = validation.validate

    gradient = calculus.gradient
    divergence = calculus.divergence
    curl = calculus.curl
    compute_point_derivatives = calculus.compute_point_derivatives
    compute_cell_derivatives = calculus.compute_cell_derivatives
    integrate = calculus.integrate
    integrate_flux = calculus.integrate_flux

    sample_data_at_points = sampling.sample_data_at_points
    sample_random_points_on_cells = sampling.sample_random_points_on_cells

    save = storage.save

    draw = visualization.draw
