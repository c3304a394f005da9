"""Who goes next? A filter, then a rank by expected cost per good page."""
