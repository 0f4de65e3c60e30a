"""The model file, the predictor and its back ends, uncertainty estimation and attribution."""
