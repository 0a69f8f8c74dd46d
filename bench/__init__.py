"""rowkit against PyTorch, NumPy, JAX and ONNX Runtime on the CPU. Run `python -m bench --help`."""
