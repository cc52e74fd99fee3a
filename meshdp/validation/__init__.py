"""Cell quality, statistics, topological counts and fault counts."""

from meshdp.validation._quality import Spread, quality_metrics, statistics
from meshdp.validation._topology import TopologySummary, topology_summary
from meshdp.validation._validate import ValidationReport, validate

__all__ = [
    "Spread",
    "TopologySummary",
    "ValidationReport",
    "quality_metrics",
    "statistics",
    "topology_summary",
    "validate",
]
