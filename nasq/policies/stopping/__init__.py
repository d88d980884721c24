"""Early stopping by a model of the learning curves."""
