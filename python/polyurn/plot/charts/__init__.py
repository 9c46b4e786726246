"""The public calls whose result is a figure. They choose and order what is shown, and do not import matplotlib."""
