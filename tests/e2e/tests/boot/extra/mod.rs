//! Matrices of emulated machines, which are too slow for CI. `tests/run machines` runs them.
