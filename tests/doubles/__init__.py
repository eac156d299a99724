"""Stand-ins for TensorRT, PyCUDA and the CUDA driver. They stay valid on Python 3.6."""
