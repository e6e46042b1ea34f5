from .evaluation import write_evaluation as write_evaluation
from .evaluation import write_prediction_report as write_prediction_report
from .comparison import write_comparison as write_comparison
from .froc_handler import FROCHandler as FROCHandler
from .checking import check_dataset as check_dataset
from .outputs import write_outputs as write_outputs
