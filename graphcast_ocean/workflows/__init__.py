"""Jobs that join the other packages."""
