"""Writing ONNX graphs, for export and for CUDA. Scoring on the CPU never imports this."""
