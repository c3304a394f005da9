"""When may it go? The earliest start for each route, site and account."""
