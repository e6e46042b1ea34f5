from . import featureless as featureless
from .base import Detector as Detector
from .devices import choose_device as choose_device
from .explaining import grad_cam as grad_cam
from .loading import load_detector as load_detector
from .slicewise import Inference as Inference
from .slicewise import SlicewiseDetector as SlicewiseDetector
