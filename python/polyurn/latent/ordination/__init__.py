"""Ordinations with a region of uncertainty for each sample."""
