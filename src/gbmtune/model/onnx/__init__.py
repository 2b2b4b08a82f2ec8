"""A model as an ONNX graph, which repeats its encoding, its derived features and its trees."""
