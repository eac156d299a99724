"""Run a bundle, on ONNX Runtime or TensorRT."""
