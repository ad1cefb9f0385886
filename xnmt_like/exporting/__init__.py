"""Writing a model as ONNX graphs that run without this package."""
