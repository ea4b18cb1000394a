"""Benchmarks of daskcluster against other libraries. Run them with `python -m benchmarks`.

Each contender runs in its own process, whose peak memory is reported. Libraries are therefore
imported inside the functions that use them.
"""
