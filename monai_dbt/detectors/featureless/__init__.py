"""The featureless detector: a difference of Gaussians finds candidates, and mutual information scores them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
