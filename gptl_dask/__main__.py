"""`python -m gptl_dask` is `gptl`."""

from gptl_dask.cli.main import main

if __name__ == "__main__":  # A worker process imports this module too.
    main(prog_name="gptl")
