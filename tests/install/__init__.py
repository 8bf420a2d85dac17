"""Postern as users install it. ./dev installs makes the roots, then runs this in a lab."""
