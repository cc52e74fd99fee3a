"""The `mode` that a test body gets."""

from contextlib import contextmanager

import torch

import meshdp
from meshdp.core.cells import cells_of
from meshdp.core.comm import current_device, group_of
from meshdp.sharded import ShardTensor, shard_tensor
from tests.harness.bits import Bits

_TOLERANCE = {torch.float64: 1e-12, torch.complex128: 1e-12, torch.float32: 1e-5}
_THREE_WAY_SHARES = ((0.6, 0, 0.4), (0, 0.3, 0.7), (0.2, 0.5, 0.3), (0.65, 0.35, 0))


class Mode:
    """Dense (`dm` is None), or one rank of several."""

    def __init__(self, dm, device):
        self.dm, self.group = dm, group_of(dm)
        self.rank, self.ranks = self.group.rank, self.group.size
        self.device = current_device(device) if dm is None else self.group.device
        self.bits = Bits()

    def sizes(self, n, variant=0):
        """Shard sizes for n rows. On 3 ranks they are uneven, and mostly one is empty."""
        if self.ranks != 3:
            return [n // self.ranks + (r < n % self.ranks) for r in range(self.ranks)]
        first, second, _ = _THREE_WAY_SHARES[(n + n // 4 + variant) % 4]
        cuts = round(n * first), round(n * (first + second))
        return [cuts[0], cuts[1] - cuts[0], n - cuts[1]]

    def shard(self, x, *sizes, variant=0):
        """Shard a tensor or Mesh. `sizes` (for a Mesh: points', cells') apply where they fit."""
        x = x.to(self.device)
        if self.dm is None:
            return x
        if isinstance(x, meshdp.DomainMesh):
            points = {name: self.sizes(m.n_points, variant) for name, m in x.all_meshes()}
            cells = {name: self.sizes(m.n_cells, variant) for name, m in x.all_meshes()}
            return x.shard(self.dm, points, cells)
        lengths = [len(x)] if isinstance(x, torch.Tensor) else [x.n_points, x.n_cells]
        chosen = [
            list(sizes[i]) + [0] * (self.ranks - len(sizes[i]))
            if i < len(sizes) and not any(sizes[i][self.ranks :])
            else self.sizes(n, variant)
            for i, n in enumerate(lengths)
        ]
        chosen = [s[: self.ranks] for s in chosen]
        return shard_tensor(x, self.dm, *chosen) if len(chosen) == 1 else x.shard(self.dm, *chosen)

    def leaf(self, x, *sizes, variant=0):
        """A sharded copy of `x` that needs a gradient."""
        return self.shard(x.detach().clone(), *sizes, variant=variant).requires_grad_()

    def full(self, x):
        """The dense form of a tensor or Mesh, on the CPU."""
        if isinstance(x, torch.Tensor):
            return (x.full_tensor() if isinstance(x, ShardTensor) else x).cpu()
        return x.gather().to("cpu")

    def check(self, actual, expected, tolerance=None, scale=None, *, same_bits=True):
        """Integers must be equal, floats within `tolerance` of the field's size (or `scale`).

        `actual` must also have the same bits in every mode, unless `same_bits` is False.
        """
        actual = self.full(torch.as_tensor(actual)).detach()
        if same_bits and self.device.type == "cpu":
            self.bits.record(actual)
        if not isinstance(expected, torch.Tensor):
            wide = torch.float64 if actual.is_floating_point() else None
            expected = torch.as_tensor(expected, dtype=wide)
        expected = self.full(expected).detach()
        assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
        if not (actual.is_floating_point() or actual.is_complex()):
            assert actual.tolist() == expected.tolist()
            return
        if scale is None:
            finite = expected[expected.isfinite()]
            scale = float(finite.abs().max()) if finite.numel() else 0.0
        allowed = scale * (_TOLERANCE.get(actual.dtype, 1e-2) if tolerance is None else tolerance)
        wide = torch.promote_types(actual.dtype, torch.float64)
        torch.testing.assert_close(
            actual.to(wide), expected.to(wide), rtol=0, atol=allowed, equal_nan=True
        )

    def check_mesh(self, actual, expected, tolerance=None, *, same_bits=True):
        """Two meshes must agree row for row, in keys, dtypes and patch names too."""
        actual, expected = self.full(actual), self.full(expected)
        assert actual.patch_names == expected.patch_names
        pairs = [(actual.points, expected.points)]
        assert type(actual) is type(expected)
        if isinstance(actual, meshdp.PolyMesh):
            ours, theirs = cells_of(actual).parts, cells_of(expected).parts
            pairs += [(ours[name], theirs[name]) for name in ours | theirs]
        else:
            pairs.append((actual.cells, expected.cells))
        for name in ("point_data", "cell_data", "global_data"):
            ours, theirs = getattr(actual, name), getattr(expected, name)
            assert set(ours.keys(True, True)) == set(theirs.keys(True, True))
            pairs += [(ours[key], theirs[key]) for key in ours.keys(True, True)]
        for a, b in pairs:
            assert a.dtype == b.dtype
            self.check(a, b, tolerance, same_bits=same_bits)

    def check_domain(self, actual, expected, tolerance=None, *, same_bits=True):
        """Two domains must agree in each part, and in their global data."""
        ours, theirs = dict(actual.all_meshes()), dict(expected.all_meshes())
        assert list(ours) == list(theirs)
        for name in ours:
            self.check_mesh(ours[name], theirs[name], tolerance, same_bits=same_bits)
        ours, theirs = actual.global_data, expected.global_data
        assert set(ours.keys(True, True)) == set(theirs.keys(True, True))
        for key in ours.keys(True, True):
            self.check(ours[key], theirs[key], tolerance, same_bits=same_bits)

    def once(self, fn):
        """Run `fn` on rank 0, as to write a file, while the others wait. All get its result."""
        with self.group.agreed():
            result = fn() if self.rank == 0 else None
        return self.group.broadcast_object(result)

    @contextmanager
    def sends_at_most(self, n_bytes):
        """Bound the bytes that a block sends, all ranks together."""
        with meshdp.traffic() as counter:
            yield counter
        sent = self.group.sum(counter.bytes_sent)
        assert sent <= n_bytes, f"the ranks sent {sent} bytes, more than {n_bytes:.0f}"
