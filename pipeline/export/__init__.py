"""Exports a trained model with its encoders as a directory of ONNX graphs."""
