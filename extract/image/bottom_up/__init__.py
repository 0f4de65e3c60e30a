"""The Faster R-CNN that Anderson et al. (2018) trained on Visual Genome."""
