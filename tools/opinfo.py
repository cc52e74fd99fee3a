"""Run torch's own OpInfo samples with the first input sharded, and compare with dense torch.

An op is right, or refused with a meshdp error. It must never give another value, hang, crash, or
raise an error that dense torch doesn't. Exits with 1 if any does.
"""

import argparse
import faulthandler
import sys
import warnings
from collections import defaultdict
from itertools import islice

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.utils._pytree import tree_flatten, tree_map

import meshdp
from meshdp.core.comm import group_of

OUTCOMES = "not applicable", "right", "refused", "raises", "wrong"  # an op gets its samples' worst
# Their values are random or not set, so only their shapes and dtypes are compared.
_ANY_VALUES = ("empty", "rand", "normal", "uniform", "bernoulli", "dropout", "multinomial")


def _copy(x: object) -> object:
    return x.detach().clone() if isinstance(x, torch.Tensor) else x


def _compare(ours: object, theirs: object, any_values: bool) -> None:
    ours, theirs = tree_flatten(ours)[0], tree_flatten(theirs)[0]
    ours = [x.full_tensor() if isinstance(x, meshdp.ShardTensor) else x for x in ours]
    assert len(ours) == len(theirs), "another number of results"
    for a, b in zip(ours, theirs):
        if not isinstance(b, torch.Tensor):
            assert a == b or (a != a and b != b), f"{a} is not {b}"
        elif any_values:
            assert (a.shape, a.dtype) == (b.shape, b.dtype), "another shape or dtype"
        else:
            torch.testing.assert_close(a.as_subclass(torch.Tensor), b, equal_nan=True)


def _is_random(op, sample) -> bool:
    if op.name.endswith("multi_head_attention_forward"):
        return sample.args[9] > 0
    return sample.kwargs.get("dropout_p", 0) > 0 or any(word in op.name for word in _ANY_VALUES)


def _outcome(op, sample, dm: DeviceMesh, uneven: bool) -> tuple[str, str]:
    def call(first):
        args, kwargs = tree_map(_copy, (sample.args, sample.kwargs))
        torch.manual_seed(0)
        return op(first, *args, **kwargs)

    def sharded(x):
        if not isinstance(x, torch.Tensor) or x.ndim == 0 or x.layout != torch.strided:
            return _copy(x)
        return meshdp.shard_tensor(_copy(x), dm, [0, len(x)] if uneven else None)

    first = tree_map(sharded, sample.input)
    if not any(isinstance(x, meshdp.ShardTensor) for x in tree_flatten(first)[0]):
        return "not applicable", ""
    try:
        expected = call(tree_map(_copy, sample.input))
    except Exception:
        return "not applicable", ""
    try:
        found = call(first)
    except meshdp.MeshError as error:
        return "refused", str(error)
    except Exception as error:
        return "raises", f"{type(error).__name__}: {error}"
    try:
        _compare(found, expected, _is_random(op, sample))
    except Exception as error:
        return "wrong", str(error)
    return "right", ""


def run(dm: DeviceMesh, names: list[str], n_samples: int) -> dict[str, tuple[str, str]]:
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    group, results = group_of(dm), {}
    for op in op_db:
        name = ".".join(filter(None, (op.name, op.variant_test_name)))
        dtypes = [t for t in (torch.float64, torch.int64, torch.cdouble) if t in op.dtypes]
        if (names and name not in names) or not dtypes:
            continue
        faulthandler.dump_traceback_later(120, exit=True)
        found = [("not applicable", "")]
        torch.manual_seed(0)
        for sample in list(islice(op.sample_inputs("cpu", dtypes[0]), n_samples)):
            for uneven in (False, True):
                both = group.all_gather_objects((name, *_outcome(op, sample, dm, uneven)))
                if len({kind for _, kind, _ in both}) > 1:
                    both.append((name, "wrong", "the ranks differ"))
                found += [(kind, f"{why} on {sample.summary()}") for _, kind, why in both]
        results[name] = max(found, key=lambda outcome: OUTCOMES.index(outcome[0]))
    faulthandler.cancel_dump_traceback_later()
    return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.opinfo", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these ops")
    parser.add_argument("--samples", type=int, default=60, help="the most for each op")
    parser.add_argument("--refused", action="store_true", help="say why ops were refused too")
    args = parser.parse_args()
    by_outcome = defaultdict(list)
    for name, (kind, why) in meshdp.launch(run, 2, args.names, args.samples, timeout=20).items():
        by_outcome[kind].append(name)
        if kind in ("raises", "wrong") or (kind == "refused" and args.refused):
            print(f"{kind}: {name}: {' '.join(why.split())}")
    print(", ".join(f"{len(by_outcome[kind])} {kind}" for kind in OUTCOMES))
    return bool(by_outcome["raises"] or by_outcome["wrong"])


if __name__ == "__main__":
    sys.exit(main())
