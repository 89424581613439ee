"""Bias measures that need only an embedding and a lexicon.

To add one, subclass `bias.measures.base.Measure` in a new module and add a line to the registry in `bias/auditing.py`.
"""
