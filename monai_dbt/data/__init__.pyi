from .cohort import simulate_cohort as simulate_cohort
from .cohort_case import simulate_case as simulate_case
from .cohort_settings import CohortSettings as CohortSettings
