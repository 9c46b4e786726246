"""The report, and the HTML that notebooks show."""
