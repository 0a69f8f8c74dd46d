"""What rowkit must compute, in plain NumPy and with rowkit's signatures.

Nothing here imports rowkit or checks its arguments. Each `*_grads` function takes the gradient of the result, then the
op's own arguments, and returns a gradient for each input that has one.
"""

# ruff: noqa: F403
from support.reference.bags import *
from support.reference.dense import *
from support.reference.dtypes import *
from support.reference.gathers import *
from support.reference.ids import *
from support.reference.optimizers import *
from support.reference.rows import *
from support.reference.scatters import *
