"""The results of a run, in Python: tables for pandas, datasets for xarray, and samples for PyTorch."""
