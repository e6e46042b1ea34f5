from . import core as core
from . import data as data
from . import detectors as detectors
from . import engines as engines
from . import io as io
from . import losses as losses
from . import metrics as metrics
from . import networks as networks
from . import physics as physics
from . import reporting as reporting
from . import transforms as transforms
from .core.errors import InputError as InputError
from .detectors.loading import load_detector as load_detector
from .io.volumes import read_volume as read_volume

__version__: str
