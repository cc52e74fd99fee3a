"""What `meshdp score` makes of many runs: a table, figures over the runs, a CSV and a plot."""

import csv
import io
import math
from typing import Any

import numpy as np

from meshdp.cli._report import Table
from meshdp.visualization import literal

Runs = dict[str, dict[str, Any]]  # the result of scoring two files, by the run's name

ERRORS = ("relative_l2", "relative_l1", "mean_absolute", "max_absolute", "r2")
_AGREEMENT = ("mean_absolute", "max_absolute", "r2", "rank_correlation")
_SHOWN_LOADS = ("drag", "lift", "force_x", "force_y", "force_z")
_PANELS_IN_A_ROW, _PANEL_INCHES, _MOST_LABELLED = 3, 3.6, 12


def _fields(run: dict[str, Any]) -> dict[str, Any]:
    """With those of the boundaries, where they are others."""
    apart = run.get("boundaries", {}).items()
    return run["fields"] | {f"boundaries.{k}": x for k, x in apart if x != run["fields"][k]}


def _loads(run: dict[str, Any]) -> dict[str, Any]:
    return run.get("coefficients") or run.get("forces") or {}


def _by_name(runs: Runs, pick: Any) -> dict[str, dict[str, Any]]:
    """By what was scored, and then by run."""
    found: dict[str, dict[str, Any]] = {}
    for run, result in runs.items():
        for name, entry in pick(result).items():
            found.setdefault(name, {})[run] = entry
    return found


def rows_of(runs: Runs) -> Table:
    rows, shown = {}, []
    for name, run in runs.items():
        fields, loads = _fields(run), _loads(run)
        row = {f"{key}.{what}": x[what] for key, x in fields.items() for what in ERRORS}
        row |= {f"{key}.{what}": value for key, x in loads.items() for what, value in x.items()}
        rows[name] = row
        shown += [f"{key}.relative_l2" for key in fields]
        shown += [f"{k}.{what}" for k in loads if k in _SHOWN_LOADS for what in ("true", "error")]
    return Table(rows, shown)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]


def _agreement(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """R² and Spearman's correlation are NaN where nothing varies, as with one run."""
    errors, r2, correlation = np.abs(predicted - true), math.nan, math.nan
    if np.isfinite(errors).all() and np.ptp(true):
        r2 = 1 - np.square(errors).mean() / true.var()
        if np.ptp(predicted):
            correlation = np.corrcoef(_ranks(predicted), _ranks(true))[0, 1]
    return dict(zip(_AGREEMENT, map(float, (errors.mean(), errors.max(), r2, correlation))))


def _columns(entries: dict[str, Any], *names: str) -> list[np.ndarray]:
    return [np.array([entry[name] for entry in entries.values()]) for name in names]


def over_runs(runs: Runs) -> dict[str, Any]:
    """Each field's mean scores, with its largest error, and how well each load is followed."""
    fields = {
        name: {
            what: float(column.max() if what == "max_absolute" else column.mean())
            for what, column in zip(ERRORS, _columns(entries, *ERRORS))
        }
        for name, entries in _by_name(runs, _fields).items()
    }
    loads = {
        name: _agreement(*_columns(entries, "predicted", "true"))
        for name, entries in _by_name(runs, _loads).items()
    }
    kind = "coefficients" if any("coefficients" in run for run in runs.values()) else "forces"
    return {"fields": Table(fields, ERRORS)} | ({kind: Table(loads, _AGREEMENT)} if loads else {})


def as_csv(table: Table) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, ["run", *{name: None for row in table.values() for name in row}])
    writer.writeheader()
    writer.writerows({"run": name} | row for name, row in table.items())
    return text.getvalue().encode(errors="surrogateescape")


def _means(run: dict[str, Any]) -> dict[str, Any]:
    """Of each field, or their lengths if it has components."""

    def size(mean: Any) -> float:
        return float(np.linalg.norm(mean) if np.size(mean) > 1 else np.ravel(mean)[0])

    return {
        f"|mean {name}|" if np.size(x["true_mean"]) > 1 else f"mean {name}": {
            side: size(x[f"{side}_mean"]) for side in ("predicted", "true")
        }
        for name, x in _fields(run).items()
    }


def parity_plot(runs: Runs, kind: str) -> bytes:
    """A panel for each load, or else for each field's mean, with a dot for each run."""
    from matplotlib.figure import Figure

    panels = _by_name(runs, _loads) or _by_name(runs, _means)
    n_columns = min(len(panels), _PANELS_IN_A_ROW)
    n_rows = -(-len(panels) // n_columns)
    figure = Figure((_PANEL_INCHES * n_columns, _PANEL_INCHES * n_rows), layout="constrained")
    for nth, (name, entries) in enumerate(panels.items(), 1):
        predicted, true = _columns(entries, "predicted", "true")
        axes = figure.add_subplot(n_rows, n_columns, nth)
        axes.scatter(true, predicted, s=18, zorder=2)
        for run, x, y in zip(entries, true, predicted) if len(entries) <= _MOST_LABELLED else ():
            axes.annotate(literal(run), (x, y), (4, 4), textcoords="offset points", fontsize=7)
        ends = [*axes.get_xlim(), *axes.get_ylim()]
        span = min(ends), max(ends)
        axes.plot(span, span, color="grey", linewidth=0.8, zorder=1)
        r2 = _agreement(predicted, true)["r2"]
        title = literal(name) + ("" if math.isnan(r2) else f", R² = {r2:.3f}")
        axes.set(xlim=span, ylim=span, xlabel="true", ylabel="predicted", title=title)
        axes.locator_params(nbins=4)
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=120)
    return picture.getvalue()
