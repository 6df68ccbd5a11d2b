"""From a model's name to a classifier, and from files to answers."""
