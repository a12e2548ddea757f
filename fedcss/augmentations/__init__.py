"""The augmentations that `training.augmentations` may list, one in each file."""
