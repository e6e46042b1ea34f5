from .canvas import CanvasMap as CanvasMap
from .dataset import Case as Case
from .dataset import Dataset as Dataset
from .errors import InputError as InputError
from .results import Detection as Detection
from .results import Results as Results
from .volume import Volume as Volume
