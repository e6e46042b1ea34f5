from .curves import cancer_figure as cancer_figure
from .curves import froc_figure as froc_figure
from .explanation import explanation_figure as explanation_figure
from .featureless import roc_figure as roc_figure
from .featureless import sigma_figure as sigma_figure
from .featureless import similar_figure as similar_figure
from .featureless import size_figure as size_figure
