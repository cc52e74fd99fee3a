"""Peers that take part if they are installed: `pip install trueform pykdtree embreex`.

None is a dependency, and trueform's licence is for non-commercial use.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.peer_calls import Inputs, Peer


def _trueform() -> dict[str, Peer]:
    tf = import_module("trueform")

    def mesh(x: Inputs) -> Any:
        return tf.Mesh(x.f32, x.points)

    def queries(x: Inputs) -> Any:
        return tf.Point(x.case.queries.numpy())

    def rays(x: Inputs) -> Any:
        return tf.Ray(origin=x.case.queries.numpy(), direction=x.case.directions.numpy())

    return {
        "area-weighted point normals": lambda x: tf.point_normals(mesh(x)),
        "point adjacency": lambda x: mesh(x).vertex_link,
        "cell adjacency": lambda x: mesh(x).manifold_edge_link,
        "watertight": lambda x: tf.is_closed(mesh(x)),
        "20 uniform smoothing steps": lambda x: tf.laplacian_smoothed(mesh(x), 20, 0.01),
        "weld soup": lambda x: len(tf.cleaned(x.soup.points.reshape(-1, 3, 3))[1]),
        "signed distance": lambda x: tf.signed_distance(mesh(x), queries(x)),
        "closest points": lambda x: tf.neighbor_search(mesh(x), queries(x))[1],
        "rays": lambda x: tf.ray_cast(rays(x), mesh(x))[0],
        "8 nearest": lambda x: np.sqrt(
            tf.neighbor_search(tf.PointCloud(x.points), queries(x), k=8)[1]
        ),
    }


def _pykdtree() -> dict[str, Peer]:
    tree = import_module("pykdtree.kdtree").KDTree
    return {"8 nearest": lambda x: tree(x.points).query(x.case.queries.numpy(), 8)[0]}


def _embreex() -> dict[str, Peer]:
    new_scene = import_module("embreex.rtcore_scene").EmbreeScene
    add_triangles = import_module("embreex.mesh_construction").TriangleMesh

    def first_hits(x: Inputs) -> Any:
        scene = new_scene()
        add_triangles(scene, x.points, x.f32)
        return scene.run(x.case.queries.numpy(), x.case.directions.numpy())

    return {"rays": first_hits}


_PACKAGES = {"trueform": _trueform, "pykdtree": _pykdtree, "embreex": _embreex}
MISSING = [name for name in _PACKAGES if find_spec(name) is None]


def optional_peers(row: str, inputs: Inputs) -> dict[str, Peer]:
    if inputs.is_volume and row != "8 nearest":
        return {}
    found = {name: calls() for name, calls in _PACKAGES.items() if name not in MISSING}
    return {name: calls[row] for name, calls in found.items() if row in calls}
