"""Benchmarks, and the speed targets that they hold the package to. Run them with `make bench`."""
