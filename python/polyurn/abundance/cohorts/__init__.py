"""Several cohorts: each is fitted alone, and their effects are pooled."""
