"""Outcomes as tables, JSON, CSV, JUnit XML and pictures."""
