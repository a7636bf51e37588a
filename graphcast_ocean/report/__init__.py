"""Maps, score curves and the HTML page."""
