"""Groups of images that must stay on one side of every split.

A group is a connected component of byte-identical images, near-duplicate images, and images whose
rows have the same group label. `thumbnails` reduces each image, `signatures` hashes a thumbnail,
`near_duplicates` searches the hashes for candidate pairs, `matching` verifies them, and `groups`
adds the labels. `training_groups` is what a model remembers of its groups.
"""
