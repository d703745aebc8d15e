"""Findings, rendered for the terminal and as JSON, JUnit and HTML."""
