"""Analyses of one feature at a time."""
