"""PNG plots. A chart is plain data, and matplotlib is imported only when one is drawn."""

from perfguard.report.plots.files import draw, draw_trend

__all__ = ["draw", "draw_trend"]
