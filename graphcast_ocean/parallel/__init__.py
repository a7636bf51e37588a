"""How a step uses devices and hosts."""
