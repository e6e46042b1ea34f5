from .rays import project as project
from .rays import shift_and_add as shift_and_add
