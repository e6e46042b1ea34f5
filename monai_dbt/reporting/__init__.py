"""Figures and the HTML report. They draw results and compute no statistic."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
