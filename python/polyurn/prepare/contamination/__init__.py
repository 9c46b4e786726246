"""Finding and removing the reads that came from reagents and the laboratory."""
