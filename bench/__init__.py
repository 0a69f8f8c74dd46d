"""rowkit against its peers. Run `python -m bench --help` for the CPU, and `python -m bench.gpu --help` for a GPU."""
