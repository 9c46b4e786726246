"""Latent communities: topic models and Bayesian ordination."""
