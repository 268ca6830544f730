"""The command `fatwood`."""
