"""What a transform is, where its random numbers come from, and how transforms chain."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from meshdp.core.cells import ranks_of
from meshdp.core.rows import shared_seed
from meshdp.errors import MeshTypeError
from meshdp.mesh import Mesh


def mixed_seed(*parts: int) -> int:
    """A 63-bit hash of the parts, the same in every process."""
    text = " ".join(str(int(part)) for part in parts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


class Sample(NamedTuple):
    """Which sample a transform is given. Random transforms depend on this alone.

    `number` is its index in the data set, and `step` the transform's place in its chain.
    """

    seed: int = 0
    epoch: int = 0
    number: int = 0
    step: int = 0


class MeshTransform(ABC):
    """A function of a mesh that may also depend on the sample. Subclasses define `apply`.

    A transform that needs no more than the mesh can be any callable instead.
    """

    def __call__(self, mesh: Mesh, sample: Sample | None = None) -> Any:
        if not isinstance(mesh, Mesh):
            raise MeshTypeError(f"{type(self).__name__} takes a Mesh, got {type(mesh).__name__}")
        return self.apply(mesh, sample)

    @abstractmethod
    def apply(self, mesh: Mesh, sample: Sample | None) -> Any:
        """The transformed mesh. `sample` is None outside a data set. Don't modify `mesh`."""

    @staticmethod
    def random_seed(mesh: Mesh, sample: Sample | None, seed: int | None = None) -> int:
        """A seed that all ranks of the mesh share. A collective.

        It depends on `sample` and on the transform's own `seed`. With neither, it is drawn from
        the first rank's torch generator.
        """
        if sample is None and seed is None:
            return shared_seed(None, ranks_of(mesh))
        ranks_of(mesh).require_same((sample, seed), "the sample and seed of a random transform")
        return mixed_seed(*(sample or Sample()), seed or 0)


class Compose(MeshTransform):
    """Apply transforms, or any callables, in order. Each gets its own random numbers."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]] | Callable[[Any], Any]) -> None:
        self.transforms: list[Callable[[Any], Any]] = []
        for transform in transforms if isinstance(transforms, Iterable) else [transforms]:
            if not callable(transform) or isinstance(transform, type):
                raise MeshTypeError(f"a transform must be a callable object, got {transform!r}")
            nested = isinstance(transform, Compose)
            self.transforms += transform.transforms if nested else [transform]  # type: ignore[attr-defined]

    def apply(self, mesh: Mesh, sample: Sample | None) -> Any:
        result: Any = mesh
        for step, transform in enumerate(self.transforms):
            if isinstance(transform, MeshTransform):
                result = transform(result, sample and sample._replace(step=sample.step + step))
            else:
                result = transform(result)
        return result

    def __repr__(self) -> str:
        return f"Compose({self.transforms})"
