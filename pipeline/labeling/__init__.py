"""`vqaflow label`: a local page that labels a directory of images, and trains on the labels."""

DEFAULT_PORT = 7861
# The page trains on the images of its own directory, and scores the rows that it drew for that.
UNSUPPORTED_SETTINGS = (
    "dataset",
    "data_dir",
    "use_model",
    "features",
    "train_splits",
    "eval_split",
)
