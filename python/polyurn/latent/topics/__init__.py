"""Topic models: communities that mix in each sample."""
