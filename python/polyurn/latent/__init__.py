"""Latent communities: topics and Bayesian ordination."""
