"""Networks, their ONNX graphs and the run folder that holds them: what the workstation stages share."""
