"""An agent in other forms: an ONNX graph, a video."""
