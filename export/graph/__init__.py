"""The network as ONNX nodes, in each precision."""
