"""Settings: their schema and presets, the component registries, and how flags resolve to them."""
