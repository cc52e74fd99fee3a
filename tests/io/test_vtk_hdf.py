"""VTKHDF, against VTK's own reader and writer."""

import numpy as np
import pytest
import pyvista
import torch
from vtkmodules.util.vtkAlgorithm import VTKPythonAlgorithmBase
from vtkmodules.vtkCommonDataModel import vtkPartitionedDataSet
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline
from vtkmodules.vtkIOHDF import vtkHDFWriter

import meshdp
from meshdp import Mesh, primitives
from meshdp.errors import MeshFileError
from tests.io.formats.samples import measure, rich_mesh

h5py = pytest.importorskip("h5py")


def test_round_trips(mode, tmp_path):
    path, rich = tmp_path / "a.vtkhdf", rich_mesh()
    for dense in (primitives.circle(5), primitives.tetrahedral_box(1), Mesh(rich.points), rich):
        meshdp.write(mode.shard(dense), path, overwrite=True)
        mode.check_mesh(meshdp.read(path, mode.dm), dense, tolerance=0)
    assert list(meshdp.read(path, mode.dm, fields=[("flow", "u")]).point_data.keys()) == ["flow"]
    info = meshdp.io.describe(path, mode.dm)
    assert (info.patch_names, info.point_data["flow", "u"].shape) == (rich.patch_names, (3,))
    assert mode.once(lambda: pyvista.read(path).regular_faces.tolist()) == rich.cells.tolist()

    solid = mode.shard(primitives.polyhedral_box(2))
    with mode.sends_at_most(20_000):
        meshdp.write(solid, path, overwrite=True)
    mode.check(meshdp.read(path, mode.dm, split=False).cell_areas, solid.cell_areas)
    assert mode.once(lambda: pyvista.read(path).volume) == pytest.approx(measure(solid))


class Growing(VTKPythonAlgorithmBase):
    """At time t, two boxes of polyhedra side by side, of t + 1 cells along an edge."""

    def __init__(self):
        super().__init__(nInputPorts=0, outputType="vtkPartitionedDataSet")

    def RequestInformation(self, request, inputs, outputs):
        outputs.GetInformationObject(0).Set(Pipeline.TIME_STEPS(), [1.0, 2.0], 2)
        outputs.GetInformationObject(0).Set(Pipeline.TIME_RANGE(), [1.0, 2.0], 2)
        return 1

    def RequestData(self, request, inputs, outputs):
        time = outputs.GetInformationObject(0).Get(Pipeline.UPDATE_TIME_STEP())
        for n in range(2):
            mesh = primitives.polyhedral_box(int(time) + 1).translate([2.0 * n, 0, 0])
            mesh.cell_data["x"] = mesh.cell_centroids[:, 0] + time
            mesh.point_data["u"] = mesh.points * time
            vtkPartitionedDataSet.GetData(outputs).SetPartition(n, meshdp.io.to_pyvista(mesh))
        return 1


@pytest.mark.filterwarnings("ignore:field .* is NaN")
def test_times_parts_and_other_kinds_as_vtk_writes_them(mode, tmp_path):
    def write():
        source, writer = Growing(), vtkHDFWriter(compression_level=4)
        writer.SetInputConnection(source.GetOutputPort())
        writer.SetFileName(str(tmp_path / "a.vtkhdf"))
        writer.Write()
        writer = vtkHDFWriter(file_name=str(tmp_path / "b.vtkhdf"))
        writer.SetInputData(pyvista.MultiBlock({"floor": pyvista.Plane(), "box": pyvista.Cube()}))
        writer.Write()

    mode.once(write)
    assert meshdp.io.describe(tmp_path / "a.vtkhdf", mode.dm).times == [1, 2]
    for asked, time in ((None, 2), (1, 1)):
        mesh = meshdp.read(tmp_path / "a.vtkhdf", mode.dm, split=False, time=asked)
        assert mesh.n_cells == 2 * primitives.polyhedral_box(time + 1).n_cells
        assert float(mesh.global_data["TimeValue"]) == time
        mode.check(mesh.cell_data["x"], mesh.cell_centroids[:, 0] + time)
        mode.check(mesh.point_data["u"], mesh.points * time)
    blocks = meshdp.read(tmp_path / "b.vtkhdf", mode.dm)
    assert (blocks.patch_names, measure(blocks)) == (["floor", "box"], pytest.approx(7))


def test_a_data_set_that_claims_too_much(tmp_path):
    meshdp.write(Mesh(torch.eye(3)), path := tmp_path / "a.vtkhdf")
    with h5py.File(path, "a") as file:
        del file["VTKHDF/Points"]
        file.create_dataset("VTKHDF/Points", (1 << 40, 3), np.float32, chunks=True)
        file["VTKHDF/NumberOfPoints"][0] = 1 << 40
    with pytest.raises(MeshFileError, match="claims more than the file holds"):
        meshdp.read(path)
