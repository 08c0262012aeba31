"""Arrays to numbers: overlap and surface distance, in millimetres."""

from medrot.metrics.scores import RegionScore, score_region, summarize
from medrot.metrics.surface import surface_distances

__all__ = ["RegionScore", "score_region", "summarize", "surface_distances"]
