"""The primitives that MindSpore files under mathematics."""

from ._elementwise import Abs as Abs
from ._elementwise import Add as Add
from ._elementwise import Div as Div
from ._elementwise import Equal as Equal
from ._elementwise import Exp as Exp
from ._elementwise import Greater as Greater
from ._elementwise import GreaterEqual as GreaterEqual
from ._elementwise import Less as Less
from ._elementwise import LessEqual as LessEqual
from ._elementwise import Log as Log
from ._elementwise import Maximum as Maximum
from ._elementwise import Minimum as Minimum
from ._elementwise import Mul as Mul
from ._elementwise import Neg as Neg
from ._elementwise import NotEqual as NotEqual
from ._elementwise import Pow as Pow
from ._elementwise import RealDiv as RealDiv
from ._elementwise import Sqrt as Sqrt
from ._elementwise import Square as Square
from ._elementwise import Sub as Sub
from ._reductions import ReduceMax as ReduceMax
from ._reductions import ReduceMean as ReduceMean
from ._reductions import ReduceSum as ReduceSum
from ._scatters import IndexAdd as IndexAdd
