"""`python -m gptl_dask` is `gptl`."""

from gptl_dask.cli.main import main

main(prog_name="gptl")
