"""Kernels give one answer for any thread count, and in the one-item form that a GPU runs."""

import math
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import igl
import numpy as np
import pytest
import torch

import meshdp
from meshdp import Mesh, primitives, repair
from meshdp.core.kernels import Kernels, imported, kernel_variants, launch, launching
from tests.calculus.meshes import F64, jittered, rotation
from tests.harness.shapes import random_normal

pytestmark = pytest.mark.slow


@contextmanager
def threads(n):
    before = torch.get_num_threads()
    torch.set_num_threads(n)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def checked_results(mode, surface):
    """What the kernels that work in blocks give for a closed surface, checked against libigl."""
    points, cells = surface.points.numpy(), surface.cells.numpy()
    mesh, by_area = (
        mode.shard(Mesh(surface.points, surface.cells)),
        igl.PER_VERTEX_NORMALS_WEIGHTING_TYPE_AREA,
    )
    areas, normals = mesh.cell_areas, mesh.compute_point_normals("area")
    mode.check(areas, igl.doublearea(points, cells) / 2)
    mode.check(normals, igl.per_vertex_normals(points, cells, by_area))
    slopes = mesh.gradient(mesh.points[:, 0], gradient_type="extrinsic")
    mode.check(slopes, torch.eye(3)[0].expand_as(surface.points), 1e-7)
    soup = Mesh(mesh.points[mesh.cells].flatten(0, 1))
    welded, report = repair.merge_points(soup, 0)
    assert welded.n_points == surface.n_points
    mode.check(welded.points[report.point_map], soup.points, 0)
    curvatures = mesh.gaussian_curvature_vertices, mesh.mean_curvature_vertices
    return areas, normals, slopes, report.point_map, mesh.point_normals, *curvatures


@pytest.mark.ranks(0)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_thread_count_changes_no_bit(mode, is_shuffled):
    surface = primitives.torus(1, 0.4, 301, 150, **F64)
    surface = jittered(surface, 1e-3) if is_shuffled else surface
    with threads(1):
        expected = checked_results(mode, surface)
    with threads(3):
        for found, wanted in zip(checked_results(mode, surface), expected):
            mode.check(found, wanted, 0 if mode.device.type == "cpu" else 1e-9)


@pytest.mark.ranks(0)
def test_blocks_of_one_item(mode):
    surface = jittered(primitives.torus(1, 0.4, 13, 7, **F64), 0.02)
    expected = checked_results(mode, surface)
    with ExitStack() as stack:
        users = "operators.blocks", "kernels.spans", "kernels.launching", "rows.unique"
        for module in (
            "calculus._fit",
            "geometry._quantities",
            *(f"core.{name}" for name in users),
        ):
            stack.enter_context(mock.patch(f"meshdp.{module}.block_on", return_value=1))
        for found, wanted in zip(checked_results(mode, surface), expected):
            mode.check(found, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_corner_angles_from_needles_to_caps(mode, dtype):
    """Two triangles meet at each apex, and the angle-weighted normal there shows their ratio."""
    ends = 10 ** torch.linspace(-3, -0.5, 40, **F64)
    angles = torch.cat([ends, torch.linspace(0.3, 2.8, 500, **F64), math.pi - ends])
    points = torch.zeros(len(angles), 4, 3, dtype=dtype)
    points[:, 1, 0], points[:, 3, 2] = 1, 1
    points[:, 2, 0], points[:, 2, 1] = angles.cos(), angles.sin()
    cells = 4 * torch.arange(len(angles))[:, None, None] + torch.tensor([[0, 1, 2], [0, 3, 1]])
    mesh = mode.shard(Mesh(points.flatten(0, 1), cells.flatten(0, 1)))
    normals = mode.full(mesh.compute_point_normals("angle"))[::4].double()
    exact = np.arctan2(points[:, 2, 1].double().numpy(), points[:, 2, 0].double().numpy())
    ratios = normals[:, 2] / normals[:, 1] * (math.pi / 2) / torch.from_numpy(exact)
    mode.check(ratios, torch.ones_like(ratios), 5 * torch.finfo(dtype).eps)


def test_thin_and_round_stencils_share_a_block(mode):
    flat = jittered(primitives.rectangle(12, 12, **F64), 0.01)
    x, y = flat.points.unbind(1)
    squeezed = torch.stack([x, torch.where(y < 0.5, 1e-5 * (y - 0.5), y - 0.5)], 1) @ rotation(2)
    mesh, slope = mode.shard(Mesh(squeezed, flat.cells)), random_normal(2)
    mode.check(mesh.gradient(mode.shard(squeezed @ slope)), slope.expand_as(squeezed), 1e-8)


@pytest.mark.parametrize(("n_items", "survives"), [(4, True), (5, False)])
def test_checked_kernels_stop_at_an_index_out_of_range(tmp_path, n_items, survives):
    program = f"""
import resource, torch
from meshdp.core.kernels import Kernels, launch
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
kernel = Kernels("meshdp.core.rows.link_kernels").find_leaders
launch(kernel, {n_items}, lowest=torch.arange(8)[:4], first=0, is_leader=torch.zeros(8).bool()[:4])
"""
    env = os.environ | {"MESHDP_CHECK_BOUNDS": "1"}
    code = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env).returncode
    assert code == 0 if survives else code < 0


PROGRAM = """
import threading, torch
from meshdp import primitives
torch.set_num_threads(2)
sphere = primitives.uv_sphere(1, 128, 256, dtype=torch.float64)
def check():
    areas = sphere.clone().cell_areas
    assert abs(areas.sum() / (4 * torch.pi) - 1) < 1e-3
    return areas.sum().item().hex()
"""


def run(code, **variables):
    env = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", PROGRAM + code]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_portable_kernels_give_the_same_bits():
    """They use neither meshdp's indexing header nor torch's OpenMP runtime."""
    code = """
print(check())
from meshdp.core.kernels import threads
from meshdp.core.kernels.dialect import basics
assert threads._openmp_parallel() is None and "extra_build_options" not in basics._OPTIONS
"""
    result = run(code, MESHDP_PORTABLE_KERNELS=1)
    assert result.returncode == 0, result.stderr
    sphere = primitives.uv_sphere(1, 128, 256, **F64)
    with threads(2):
        assert result.stdout.strip() == sphere.cell_areas.sum().item().hex()


def test_threads_may_load_kernels_at_once():
    code = """
from concurrent.futures import ThreadPoolExecutor
jobs = [check, sphere.is_watertight, lambda: sphere.point_normals, sphere.clean] * 2
with ThreadPoolExecutor(8) as pool:
    assert [job.result() for job in [pool.submit(job) for job in jobs]][1] is True
"""
    result = run(code)
    assert result.returncode == 0, result.stderr


def test_a_damaged_entry_of_the_cache_is_rebuilt(tmp_path):
    code = """
from pathlib import Path
import warp
from meshdp.core.kernels import imported, index, signatures
from meshdp.core.rows import is_leader
module = imported("meshdp.core.rows.link_kernels").find_leaders.module
def is_right():
    module.unload()
    for kept in (signatures.compile_variant, signatures.signature_of, index.linked_entry):
        kept.cache_clear()
    return is_leader(torch.tensor([0, 0, 2])).tolist() == [True, False, True]
assert is_right()
cache = Path(warp.config.kernel_cache_dir)
(binary,), (entry,) = cache.glob("*/*.o"), cache.parent.glob("meshdp-*/*")
binary.write_bytes(binary.read_bytes()[:500] + bytes(len(binary.read_bytes()) - 500))
assert is_right()
entry.write_bytes(entry.read_bytes().replace(b"int64", b"int32"))
assert is_right()
entry.unlink()
next(cache.glob("*/meshdp.crc")).unlink()
next(cache.glob("*/*.meta")).write_text("{")
assert is_right()
"""
    result = run(code, WARP_CACHE_PATH=tmp_path)
    assert result.returncode == 0, result.stderr


def test_compiled_kernels_run_without_warp_until_a_source_changes(tmp_path):
    shutil.copytree(Path(meshdp.__file__).parent, tmp_path / "meshdp")
    program = """
import sys, torch
from meshdp.core.rows import is_leader
print(is_leader(torch.tensor([0, 0, 2])).int().tolist(), "warp" in sys.modules)
"""

    def output():
        env = os.environ | {"WARP_CACHE_PATH": str(tmp_path / "cache")}
        command = [sys.executable, "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip()

    assert [output(), output()] == ["[1, 0, 1] True", "[1, 0, 1] False"]
    source = tmp_path / "meshdp/core/rows/link_kernels.py"
    source.write_text(re.sub(r"(is_leader\[\w+\] = .*)==", r"\1!=", source.read_text()))
    assert output() == "[0, 1, 0] True"


@pytest.mark.parametrize("fault", ["no folder", "full"])
def test_an_unusable_cache_is_named_and_the_mesh_is_not_blamed(tmp_path, fault):
    (tmp_path / "file").touch()
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    code = f"""
import meshdp, resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
meshdp.read({str(tmp_path / "a.obj")!r})
"""
    cache = tmp_path / ("file/cache" if fault == "no folder" else "cache")
    message = run(code, WARP_CACHE_PATH=cache).stderr.splitlines()[-1]
    assert "KernelCacheError" in message and "WARP_CACHE_PATH" in message
    assert str(cache) in message and "a.obj" not in message


def test_the_catalogue_has_every_kernel_module_that_is_in_use():
    with mock.patch.object(launching, "signature_of", wraps=launching.signature_of) as asked:
        mesh = primitives.icosphere(1).repartition().clean()
        mesh.gradient(mesh.mean_curvature_vertices), mesh.point_normals, mesh.quality_metrics
    used = {call.args[0].variant for call in asked.call_args_list}
    assert len(used) > 5 and used <= set(kernel_variants(torch.device("cpu")))


@pytest.mark.parametrize(
    "variant",
    [
        ("meshdp.core.rows.link_kernels", torch.float32),
        ("meshdp.core.rows.order_kernels",),
        ("meshdp.core.rows.order_kernels", torch.float32),
        ("meshdp.core.rows.order_kernels", torch.int32, 64),
        ("meshdp.geometry._triangle_kernels", torch.float32),
    ],
)
def test_a_variant_that_is_not_declared_is_refused(variant):
    with pytest.raises(TypeError, match="declares no variant"):
        imported(*variant)


def test_a_launch_names_the_argument_that_is_wrong():
    kernel = Kernels("meshdp.core.rows.link_kernels").find_leaders
    lowest, found = torch.tensor([7, 0, 7, 0, 9, 0])[::2], torch.zeros(3, dtype=torch.bool)
    launch(kernel, 3, is_leader=found, first=7, lowest=lowest)
    assert found.tolist() == [True, False, True]
    for message, args in {
        r"find_leaders: missing \['first'\], unknown \['last'\]": dict(lowest=lowest, last=0),
        r"unknown \['start'\]": dict(lowest=lowest, first=0, start=0),
        "lowest takes torch.int64.*got torch.int32": dict(lowest=lowest.int(), first=0),
    }.items():
        with pytest.raises(TypeError, match=message):
            launch(kernel, 3, is_leader=found, **args)
