"""Charts of a study: stacked bars, heatmaps and trees."""
