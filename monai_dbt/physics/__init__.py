"""Breast phantom, projection and reconstruction: the only code that knows ray geometry."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
