"""Diversity, distances, ordination, and tests on distances."""
