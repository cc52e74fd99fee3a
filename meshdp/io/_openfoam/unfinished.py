"""Telling a last time that is half written from one that was meant to have fewer fields.

No file marks the end of a write. And sound runs do lose fields: `0` has some that the solver never
uses, tools add others to the times so far, function objects keep their own intervals, and a
restart may change the turbulence model. So a field is due only if the times before have it, and
the run can be seen to write it still.
"""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

from meshdp.errors import MeshFileError
from meshdp.io._openfoam.case import Case
from meshdp.io._openfoam.dictionaries import Dictionary
from meshdp.io._openfoam.fields import FieldKind, listed_fields

_FLOW = "U", "p"
_OF_MODELS = {  # the turbulence models that have each field
    "k": "Epsilon|KE|Omega|[kK]Eqn",
    "epsilon": "Epsilon|KE(?!qn)",
    "omega": "Omega",
    "nuTilda": "SpalartAllmaras",
    **dict.fromkeys(("nut", "alphat"), "."),
    "R": "LRR|SSG",
    **dict.fromkeys(("v2", "f"), "v2f"),
    **dict.fromkeys(("gammaInt", "ReThetat"), "SSTLM"),
}
_USUAL = *_FLOW, *_OF_MODELS, "p_rgh", "T", "wallShearStress"
_OF_ANY_FIELD = re.compile(  # conditions that don't show that a field is solved for
    r"(extrapolatedC|c)alculated|zeroGradient|sliced|empty|wedge|overset|symmetry.*|cyclic.*"
    r"|processor.*|nonConformal.*|"
)
_AVERAGE = re.compile(r"(.+?)(?:Prime2)?Mean")


class History:
    """What the times before a case's own say that it should hold. It doesn't communicate."""

    def __init__(self, case: Case) -> None:
        self._case, self._earlier = case, case.earlier(2)

    @cached_property
    def _written(self) -> list[Case]:
        """Those of the earlier times that the solver wrote, as opposed to the one it started at."""
        is_stamped = self._case.is_stamped
        return [*takewhile(lambda x: x.time and (x.is_stamped or not is_stamped), self._earlier)]

    @property
    def _is_a_start(self) -> bool:
        """Whether it lacks the solver's stamp, as one that a tool adds to start from does."""
        return any(x.is_stamped for x in self._earlier) and not self._case.is_stamped

    def is_field(self, name: str) -> bool:
        """Whether a file of this name, which doesn't say what it is, was meant to be a field."""
        found = (listed_fields(case, [name]).get(name) for case in self._earlier)
        return name in _USUAL or any(isinstance(kind, FieldKind) for kind in found)

    def lacking(self) -> tuple[list[str], list[str]]:
        """The fields that a last time should have but lacks, and those that may have ended."""
        case, before = self._case, self._written or self._earlier[:1]
        if not before or case.time != case.times[-1]:
            return [], []
        own = set(case.field_names())
        usual = set.intersection(*(set(x.field_names()) for x in before))
        kinds = listed_fields(before[0], sorted(usual - own))
        lost = [name for name, x in kinds.items() if isinstance(x, FieldKind) and x.rows != "face"]
        if self._is_a_start:  # so it needs none that only a run makes
            lost = [name for name in lost if self._is_due(name) and not self._is_always_made(name)]
        due = [name for name in lost if self._is_due(name)]
        if due and not self._is_the_solvers(own, usual):
            due = []
        return due, [name for name in lost if name not in due and len(self._written) > 1]

    def fault(self, due: list[str]) -> str | None:
        """What shows that the time is half written, given the wanted fields that it lacks."""
        if self.has_lost_its_points():
            return (
                f"{self._case.field_label(0, 'polyMesh/points')} is missing, though the mesh moves "
                "at the times before; choose one of those with time="
            )
        if not due:
            return None
        names = ", ".join(self._case.field_label(0, name) for name in due)
        return (
            f"{names} {'are' if due[1:] else 'is'} missing, so the last time is half "
            "written; choose an earlier one with time=, or the other fields with fields="
        )

    def _is_the_solvers(self, own: set[str], usual: set[str]) -> bool:
        """And not a time that only a function object, or a tool for the mesh, has written."""
        if self._case.is_stamped and (self._written or not (own or self._case.has_points)):
            return True
        return any(map(self._is_due, sorted(own & usual)))

    def has_lost_its_points(self) -> bool:
        """Whether it is the last time of a solver that moves its mesh, and has none."""
        case = self._case
        if len(self._written) < 2 or case.time != case.times[-1] or case.has_points:
            return False
        if self._is_a_start:
            return False
        is_moving = all(x.has_points and "U" in x.field_names() for x in self._written)
        return is_moving and (case.is_stamped or "U" in case.field_names())

    def _is_due(self, name: str) -> bool:
        if name in _FLOW:
            return name == "U" or bool(self._written) or "p_rgh" not in self._case.field_names()
        if name in _OF_MODELS and self._model is not None:
            return bool(re.search(_OF_MODELS[name], self._model))
        return bool(self._written) and (self._is_always_made(name) or self._is_solved(name))

    def _is_solved(self, name: str) -> bool:
        before = self._written[0]
        with suppress(MeshFileError):
            listed = before.parser().parse(before.field_file(0, name)).get("boundaryField")
            return not all(_OF_ANY_FIELD.fullmatch(x.word("type")) for x in _inner(listed).values())
        return False

    def _is_always_made(self, name: str) -> bool:
        """Whether a function object writes it whenever the solver writes."""
        for key, entries in _inner(self._functions).items():
            control = entries.word("writeControl") or entries.word("outputControl")
            is_off = entries.word("enabled") in ("false", "no", "off") or "timeEnd" in entries
            if control not in ("writeTime", "outputTime") or is_off:
                continue
            kind = entries.word("type")
            if kind == "fieldAverage" and (mean := _AVERAGE.fullmatch(name)):
                if mean[1] in entries.get("fields", ()):
                    return True
            elif name in (entries.word("result") or kind, key):
                return True
        return False

    @cached_property
    def _functions(self) -> Dictionary | None:
        control = self._case.settings("system", "controlDict") or Dictionary()
        return control.get("functions") or self._case.settings("system", "functions")

    @cached_property
    def _model(self) -> str | None:
        """The turbulence model's name, which is empty for laminar flow, if the case tells it."""
        for name in ("momentumTransport", "turbulenceProperties"):
            if (found := self._case.settings("constant", name)) is not None:
                kind = found.word("simulationType")
                chosen = _inner(found).get(kind) if kind in ("RAS", "LES") else None
                return (chosen.word(f"{kind}Model") or chosen.word("model")) if chosen else ""
        return None


def _inner(entries: object) -> dict[str, Dictionary]:
    items = entries.items() if isinstance(entries, Dictionary) else ()
    return {key: x for key, x in items if isinstance(x, Dictionary)}
