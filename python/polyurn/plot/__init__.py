"""Figures. They are made without pyplot, so they need no display and change no global state."""
