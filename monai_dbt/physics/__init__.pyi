from .fbp import reconstruct as reconstruct
from .fbp import reconstruction_grid as reconstruction_grid
from .phantom import Breast as Breast
from .rays import project as project
from .rays import shift_and_add as shift_and_add
from .scanner import scan_breast as scan_breast
from .scanner import scan_labels as scan_labels
