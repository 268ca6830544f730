"""The runtime's version, which its packages carry."""

VERSION = "0.1.0"
