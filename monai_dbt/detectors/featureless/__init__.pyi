from .breast import breast_mask as breast_mask
from .breast import optimal_threshold as optimal_threshold
from .components import components_in_focus as components_in_focus
from .filtering import difference_of_gaussians as difference_of_gaussians
from .thresholding import adaptive_threshold as adaptive_threshold
