"""Exporting a model as an ONNX graph, together with Python code that serves the graph."""
