"""The command-line entry points. No other package imports Hydra or changes process-wide state."""
