"""rowkit against PyTorch, and CuPy if it is installed, on one GPU. It needs no other package."""
