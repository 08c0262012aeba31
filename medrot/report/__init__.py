"""Pictures of results."""

from medrot.report.overlay import draw_overlay

__all__ = ["draw_overlay"]
