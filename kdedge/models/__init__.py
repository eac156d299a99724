"""Networks, their weights files and their ONNX graphs."""
