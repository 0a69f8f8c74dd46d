"""The sweep: rowkit against tuned PyTorch over many shapes and settings, to show that there are no cliffs."""
