"""Word lists: the built-in English and Turkish lexicons, and user-supplied overrides."""
