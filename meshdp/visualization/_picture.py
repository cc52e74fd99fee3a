"""A finished image with its key, and its way to matplotlib, notebooks and files."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from meshdp.core.files import Location, check_target, located, write_whole
from meshdp.errors import MeshValueError

Color = tuple[float, ...]

_DPI = 100
_FORMATS = ("png", "jpg", "jpeg", "webp", "pdf", "svg")
_LEGEND_ROWS, _LEGEND_COLUMNS = 24, 3


class Colorbar(NamedTuple):
    label: str
    cmap: str
    vmin: float
    vmax: float


def literal(text: str) -> str:
    """Names come from files, so matplotlib must not read them as formulas."""
    return text.replace("$", r"\$")


def check_output(path: str | os.PathLike, overwrite: bool) -> Location:
    file = located(path)
    if file.suffix[1:].lower() not in _FORMATS:
        raise MeshValueError(f"{path}: a picture's name must end in .{', .'.join(_FORMATS)}")
    check_target(file, overwrite)
    return file


@dataclass(frozen=True, eq=False, repr=False)
class Picture:
    """What `draw` returns. A notebook shows it inline, and `launch` can return it.

    Attributes
    ----------
    pixels : (height, width, 4) uint8 array
        The mesh alone, in RGBA, on a transparent background.
    title : str
    colorbar : (label, cmap, vmin, vmax) or None
    legend : sequence of (label, RGB)
    extent : (left, right, bottom, top) or None
        The coordinates of the image's sides, for a planar mesh.
    """

    pixels: np.ndarray
    title: str = ""
    colorbar: Colorbar | None = None
    legend: Sequence[tuple[str, Color]] = ()
    extent: tuple[float, float, float, float] | None = None

    def __repr__(self) -> str:
        return f"Picture({self.pixels.shape[1]} x {self.pixels.shape[0]} pixels)"

    def plot(self, ax: Any) -> None:
        """Draw into a matplotlib Axes, with the title and the key."""
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import Normalize
        from matplotlib.patches import Patch

        ax.imshow(self.pixels, extent=self.extent)
        ax.set_title(literal(self.title), fontsize=11)
        if self.extent is None:
            ax.set_axis_off()
        if self.colorbar:
            label, cmap, vmin, vmax = self.colorbar
            tall = max(0.8, 0.3 * self.pixels.shape[1] / self.pixels.shape[0])
            beside = ax.inset_axes([1.03, (1 - tall) / 2, 0.03, tall])
            scale = ScalarMappable(Normalize(vmin, vmax), cmap)
            ax.figure.colorbar(scale, cax=beside, label=literal(label))
        if self.legend:
            entries, most = list(self.legend), _LEGEND_ROWS * _LEGEND_COLUMNS
            if len(entries) > most:
                entries[most - 1 :] = [(f"and {len(entries) - most + 1:,} more", (1, 1, 1, 0))]
            ax.legend(
                [Patch(facecolor=color) for _, color in entries],
                [literal(label) for label, _ in entries],
                loc="upper left" if self.colorbar else "center left",
                bbox_to_anchor=(0, -0.06) if self.colorbar else (1, 0.5),
                ncols=-(-len(entries) // _LEGEND_ROWS),
                fontsize=9,
                frameon=False,
            )

    def _encoded(self, kind: str) -> bytes:
        from matplotlib.figure import Figure

        height, width, _ = self.pixels.shape
        figure = Figure((width / _DPI, height / _DPI), _DPI)
        self.plot(figure.add_axes((0, 0, 1, 1)))
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=_DPI, bbox_inches="tight", facecolor="white")
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self._encoded("png")

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write a PNG, JPEG, WebP, PDF or SVG file, whole or not at all.

        This is no collective: call it on one rank, or pass `path` to `draw`.
        """
        file = check_output(path, overwrite)
        write_whole(file, self._encoded(file.suffix[1:].lower()), overwrite)
