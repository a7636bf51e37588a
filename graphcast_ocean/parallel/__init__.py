"""How a step uses the device."""
