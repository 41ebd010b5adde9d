"""The methods, one to a file."""

from gptl_dask.methods.adaptive import Adaptive, Joint, Sparse
from gptl_dask.methods.base import Method
from gptl_dask.methods.bmm import Bmm
from gptl_dask.methods.brr import Brr
from gptl_dask.methods.ct import Ct, CtMeta, CtMulti
from gptl_dask.methods.gdes import Gdes
from gptl_dask.methods.ldpred2 import Ldpred2
from gptl_dask.methods.pr import Pr
from gptl_dask.methods.prosper import Prosper
from gptl_dask.methods.prscsx import Prscsx
from gptl_dask.methods.ridge import FullRidge

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        Gdes(),
        Pr(),
        Bmm(),
        Brr(),
        Sparse(),
        Adaptive(),
        Joint(),
        FullRidge(),
        Prscsx(),
        Prosper(),
        Ldpred2(),
        Ct(),
        CtMeta(),
        CtMulti(),
    )
}
