"""The methods, one to a file."""

from gptl_dask.methods.base import Method
from gptl_dask.methods.bmm import Bmm
from gptl_dask.methods.brr import Brr
from gptl_dask.methods.gdes import Gdes
from gptl_dask.methods.pr import Pr

METHODS: dict[str, Method] = {method.name: method for method in (Gdes(), Pr(), Bmm(), Brr())}
