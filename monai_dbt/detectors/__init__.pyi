from . import featureless as featureless
from .base import Detector as Detector
from .devices import choose_device as choose_device
from .loading import load_detector as load_detector
from .slicewise.detector import Inference as Inference
from .slicewise.detector import SlicewiseDetector as SlicewiseDetector
from .slicewise.grad_cam import grad_cam as grad_cam
