"""The report, and the HTML that notebooks show. `polyurn.report` is the function, so import from here with `from`."""
