from .curves import froc_figure as froc_figure
from .explanation import explanation_figure as explanation_figure
