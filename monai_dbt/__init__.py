"""Mass detection in digital breast tomosynthesis, on MONAI. Research software, not a medical device."""

import lazy_loader

__version__ = "0.1.0"

# Names load on first use, so that reading a file or scoring a table never imports torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
