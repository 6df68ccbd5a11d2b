"""Geometry in NumPy: clouds and surfaces, sampling, cleaning, frames and pictures."""
