"""Fault localization by verified repair: searches small edits that make an answer correct."""
