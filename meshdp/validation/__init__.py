"""Cell quality, statistics, topological counts, fault counts and self-intersections."""

from meshdp.validation._intersections import self_intersections
from meshdp.validation._quality import Spread, quality_metrics, statistics
from meshdp.validation._topology import TopologySummary, topology_summary
from meshdp.validation._validate import ValidationReport, validate

__all__ = [
    "Spread",
    "TopologySummary",
    "ValidationReport",
    "quality_metrics",
    "self_intersections",
    "statistics",
    "topology_summary",
    "validate",
]
