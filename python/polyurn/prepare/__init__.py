"""Size factors and transforms."""
