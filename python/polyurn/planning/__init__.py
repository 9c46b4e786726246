"""Planning studies."""
