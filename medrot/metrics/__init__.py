"""Arrays to numbers: overlap, surface distance and lesion-wise scores in millimetres, and their statistics."""

from medrot.metrics.classification import classification_summary
from medrot.metrics.scorer import Scorer
from medrot.metrics.summary import differences, summarize

__all__ = ["Scorer", "classification_summary", "differences", "summarize"]
