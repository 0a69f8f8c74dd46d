"""What rowkit must compute, in plain NumPy and with rowkit's signatures.

Nothing here imports rowkit or checks its arguments. Each `*_grads` function takes the gradient of the result, then the
op's own arguments, and returns a gradient for each input that has one.
"""

# ruff: noqa: F403
from reference.bags import *
from reference.dense import *
from reference.dtypes import *
from reference.gathers import *
from reference.ids import *
from reference.optimizers import *
from reference.rows import *
from reference.scatters import *
