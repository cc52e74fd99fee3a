"""Putting fields in the units of their own run's free stream."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from meshdp.core import checked_number, require_choice
from meshdp.core.cells import DomainBase, map_parts, parts_of
from meshdp.core.fields import GROUPS, Key, as_path, find, key_name, leaves, missing_key
from meshdp.core.rows import by_row
from meshdp.datapipes._geometric import reweighted
from meshdp.datapipes._transform import MeshTransform, Sample, require_mesh
from meshdp.errors import MeshTypeError, MeshValueError

# Each kind of field's unit: a factor, and the powers of the density, the speed and the length.
_UNITS = {
    "pressure": (0.5, 1, 2, 0),
    "stress": (0.5, 1, 2, 0),
    "velocity": (1, 0, 1, 0),
    "density": (1, 1, 0, 0),
    "length": (1, 0, 0, 1),
    "rate": (1, 0, 1, -1),
    "energy": (1, 0, 2, 0),
    "diffusivity": (1, 0, 1, 1),
}
_SCALES = "density", "speed", "length"


@dataclass(eq=False)
class NonDimensionalize(MeshTransform):
    """Divide fields by the scales of their own run, so that a pressure becomes Cp.

    Parameters
    ----------
    fields : dict
        The kind of each point or cell field, by key. A "pressure" becomes `(p - p_ref) / q` and a
        "stress" `tau / q`, where `q = density * speed² / 2`. The others are "velocity", "density",
        "length", "rate" (per time), "energy" (per mass) and "diffusivity". In a domain, a key
        stands for that field in whichever parts have it.
    speed, density, reference_pressure : number, or key of the global data
        The speed may be a velocity. For OpenFOAM's kinematic pressure the density stays 1.
    length : number, or key of the global data, optional
        If given, the points are divided by it, and the cell field `weight_key` follows the cells.
    """

    fields: Mapping[Key, str]
    _: KW_ONLY
    speed: float | Key = "U_inf"
    density: float | Key = 1.0
    reference_pressure: float | Key = 0.0
    length: float | Key | None = None
    weight_key: Key = "weight"

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Mapping):
            raise MeshTypeError(f"fields must give each key's kind, got {self.fields!r:.80}")
        for key, kind in self.fields.items():
            require_choice(kind, f"the kind of {key_name(key)}", _UNITS)
            if _UNITS[kind][3] and self.length is None:
                raise MeshValueError(f"{key_name(key)} is a {kind}, so it needs a length")

    def _number(self, mesh: Any, name: str) -> Tensor:
        """float64: one number, or one for each sample of a batch."""
        given, shown = getattr(self, name), name
        if isinstance(given, (str, tuple)):
            value, shown = find(mesh.global_data, given), f"{name}, {key_name(given)},"
            if value is None:
                raise missing_key(given, {"global_data": mesh.global_data})
            if not isinstance(value, Tensor):
                raise MeshTypeError(f"the {shown} is text or a group, not a number")
            rows = value.double().reshape(len(value) if _is_batch(mesh) else 1, -1)
            if rows.shape[1] != 1 and (name != "speed" or rows.shape[1] > 3):
                raise MeshValueError(f"the {shown} has shape {tuple(value.shape)}")
            numbers = rows.norm(dim=1) if name == "speed" else rows[:, 0]
        else:
            number = checked_number(given, name)
            numbers = torch.tensor([number], dtype=torch.float64, device=mesh.device)
        if not (numbers.isfinite() & ((numbers > 0) | (name not in _SCALES))).all():
            raise MeshValueError(f"the {shown} must be finite and positive, got {numbers.tolist()}")
        return numbers

    def _unit(self, mesh: Any, kind: str) -> tuple[Tensor, Tensor]:
        """A field's zero and its unit. Only the scales that these need have to exist."""
        unit: Any
        unit, *powers = _UNITS[kind]
        for name, power in zip(_SCALES, powers):
            unit = unit * self._number(mesh, name) ** power if power else unit
        return self._number(mesh, "reference_pressure") if kind == "pressure" else unit * 0, unit

    def _mapped(self, mesh: Any, is_inverse: bool) -> Any:
        groups = {
            f"{name} {group}".strip(): getattr(part, group)
            for name, part in parts_of(mesh).items()
            for group in GROUPS[:2]
        }
        units = {}
        for key, kind in self.fields.items():
            if any(find(data, key) is not None for data in groups.values()):
                units[as_path(key)] = self._unit(mesh, kind)
            elif not is_inverse:
                raise missing_key(key, groups)

        def convert(_: str, part: Any) -> Any:
            part = part.replace()
            for data in (part.point_data, part.cell_data):
                for path, x in leaves(data):
                    for key in [key for key in units if path[: len(key)] == key][:1]:
                        data.set(path, _converted(x, path, data, units[key], is_inverse))
            return part

        result = map_parts(mesh, convert) if isinstance(mesh, DomainBase) else convert("", mesh)
        if self.length is None:
            return result
        length = self._number(mesh, "length") ** (1 if is_inverse else -1)

        def resize(_: str, part: Any) -> Any:
            points = part.points * _on_rows(length, part.point_data, part.points)
            resized = part.replace(points=points.to(part.points.dtype))
            return reweighted(part, resized, self.weight_key)

        return map_parts(result, resize) if isinstance(mesh, DomainBase) else resize("", result)

    def apply(self, mesh: Any, sample: Sample | None) -> Any:
        return self._mapped(mesh, False)

    def inverse(self, mesh: Any) -> Any:
        """A sample or a batch in its own units again, with those of the fields that it has."""
        require_mesh(mesh, "inverse")
        return self._mapped(mesh, True)


def _is_batch(mesh: Any) -> bool:
    return all("batch" in part.point_data for part in parts_of(mesh).values())


def _on_rows(numbers: Tensor, data: Any, x: Tensor) -> Tensor:
    return numbers[0] if len(numbers) == 1 else by_row(numbers[data["batch"]], x)


def _converted(x: Tensor, path: Key, data: Any, scales: tuple, is_inverse: bool) -> Tensor:
    if not x.is_floating_point():
        raise MeshTypeError(f"field {key_name(path)} is {x.dtype}, not float")
    zero, unit = (_on_rows(numbers, data, x) for numbers in scales)
    return (x.double() * unit + zero if is_inverse else (x.double() - zero) / unit).to(x.dtype)
