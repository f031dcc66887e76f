"""Replaces the course's module `mdp`, which answers use only in annotations."""


class MarkovDecisionProcess:
    """The base class of the course's models."""
