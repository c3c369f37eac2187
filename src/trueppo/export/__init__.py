"""Videos of an agent. Its ONNX graph needs only the model, and is in `networks/onnx.py`."""
