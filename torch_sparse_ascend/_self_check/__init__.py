"""What `python -m torch_sparse_ascend` runs. Importing the package does not import this."""
