"""Opening saved studies and results, of this format and of earlier ones."""
