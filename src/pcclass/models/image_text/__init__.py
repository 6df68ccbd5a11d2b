"""The model `open`: pictures of an object, compared with names by SigLIP."""
