from .information import decision_index as decision_index
from .information import mutual_information as mutual_information
from .merging import fuse_in_depth as fuse_in_depth
from .merging import merge_runs as merge_runs
