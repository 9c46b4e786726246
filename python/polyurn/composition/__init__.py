"""Dirichlet models of whole compositions."""
