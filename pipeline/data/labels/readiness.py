"""How many labeled images a first training needs."""

MIN_TRAIN_IMAGES = 16
MIN_SCORED_IMAGES = 4
MIN_LABELED_IMAGES = MIN_TRAIN_IMAGES + MIN_SCORED_IMAGES
