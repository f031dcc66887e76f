"""Jinja2 templates, stylesheets and scripts. They are loaded by path, never by import."""
