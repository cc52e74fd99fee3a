"""How often the host waits for a GPU. Each wait empties the GPU's queue, and so leaves it idle."""

import threading

import pytest
import torch

from examples.train_graph_network import GraphNetwork
from meshdp import calculus, datapipes, primitives, spatial
from meshdp.core.tensor import unwrap
from meshdp.datapipes import MeshDataset, MeshLoader
from tests.harness.shapes import random_normal
from tests.harness.waits import waits

pytestmark = [pytest.mark.devices("standin", "cuda", why="the CPU never waits")]


def count(mode, fn):
    """In a second call. Over gloo every exchange is a wait too, so NCCL is needed."""
    if mode.group.size > 1 and mode.group.on_wire(torch.ones(1, device=mode.device)).is_cpu:
        pytest.skip("the ranks share a GPU")
    fn()
    with waits(mode.device) as found:
        fn()
    return found


def test_the_count_sees_each_kind_of_wait(mode):
    x = torch.ones(3, device=mode.device)
    assert not count(mode, lambda: (x + 1).sum())
    for fn in (x.sum().item, x.cpu, x.nonzero, lambda: x[x > 0], lambda: x.new_tensor([1.0])):
        assert len(count(mode, fn)) == 1


def test_a_warm_training_step_never_waits(mode):
    mesh = mode.shard(primitives.icosphere(2).repartition())
    target, model = mesh.points[:, 0].clone(), GraphNetwork().to(mode.device)
    edges = torch.stack(mesh.get_point_to_points_adjacency().expand_to_pairs(), 1)

    def step():
        errors = (model(mesh.points, mesh.point_normals, edges) - target).square()
        (errors.mean() + mesh.integrate(errors) + (errors * mesh.point_areas).sum()).backward()

    assert count(mode, step) == []


def test_a_warm_loss_on_a_solvers_cells_waits_only_for_the_guard(mode):
    """Kept weights are used only once the host knows that nothing wrote to the points."""
    volume = mode.shard(primitives.hexahedral_box(4))
    wall = mode.shard(primitives.polygon_sphere(1))
    velocity, pressure = mode.leaf(random_normal(64, 3).float()), wall.cell_areas.requires_grad_()

    def force():
        calculus.surface_forces(wall, pressure).force.sum().backward()

    def continuity():
        (volume.divergence(velocity).square() * volume.cell_areas).sum().backward()

    assert count(mode, force) == []
    assert [x.where.partition(":")[0] for x in count(mode, continuity)] == ["cache.py"]


def test_attention_never_waits(mode):
    x = mode.shard(random_normal(90, 4, 16).bfloat16()).requires_grad_()
    heads = x.transpose(0, 1)[None]
    attend = torch.nn.functional.scaled_dot_product_attention
    assert count(mode, lambda: attend(heads, heads, heads).sum().backward(retain_graph=True)) == []


@pytest.mark.ranks(0)
def test_a_signed_distance_waits_for_sizes_and_checks(mode):
    mesh, queries = mode.shard(primitives.icosphere(3)), mode.shard(random_normal(50, 3).float())
    warm = count(mode, lambda: spatial.signed_distance_field(mesh, queries))
    assert len(warm) == 2, warm  # the guard, and the number of queries that are nearest an edge
    cold = count(mode, lambda: spatial.signed_distance_field(mesh.clone(), queries))
    in_tree = [x for x in cold if x.where.startswith("_tree.py")]
    assert len(in_tree) == 10 and len(cold) <= 18, cold  # one for each level


@pytest.mark.parametrize("on_device", [False, True])
def test_the_loader_works_on_its_own_stream_and_the_program_never_waits(mode, tmp_path, on_device):
    spheres = [primitives.icosphere(1).scale(i + 1.0) for i in range(3)]
    mode.once(lambda: [x.save(tmp_path / f"{i}.mdp") for i, x in enumerate(spheres)] and None)
    gpu, seen = torch.get_device_module(mode.device), []
    ours = gpu.current_stream()

    def note(mesh):
        seen.append((mesh.device.type, gpu.current_stream() == ours, threading.current_thread()))
        return mesh

    dataset = MeshDataset(tmp_path, [datapipes.ComputeSurfaceNormals(), note], mode.dm)
    options = {"prepare_ahead": True, "device": mode.device, "transform_on_device": on_device}
    with waits(mode.device, threading.current_thread()) as found:
        batches = list(MeshLoader(dataset, 1, **options))
    assert found == [] and len(seen) == 3
    for kind, is_ours, thread in seen:
        assert kind == (mode.device.type if on_device else "cpu")
        assert not is_ours and thread is not threading.current_thread()
    for batch, sphere in zip(batches, spheres, strict=True):
        assert batch.device == mode.device
        mode.check(batch.cell_data["normals"], sphere.cell_normals)
        if mode.device.type != "cuda":  # the stand-in shows which stream may hold its memory
            assert unwrap(batch.cell_data["normals"]).untyped_storage().user is ours
