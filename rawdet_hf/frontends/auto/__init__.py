"""The `auto` curve: gains and a dither in the sensor, and the picture that the host makes of its codes."""
