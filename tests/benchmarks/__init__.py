"""Benchmarks, run by hand from the root of the checkout: python -m tests.benchmarks.NAME --help."""
