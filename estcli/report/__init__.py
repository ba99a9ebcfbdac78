"""Outcomes as tables, JSON, CSV, JUnit XML and pictures.

Each format is a `writers.Writer`: `pages` and `check_log` for people, `csv_rows`, `verdicts` for CI, and `drawing`.
`estimates`, `decisions`, `comparisons` and `mistakes` turn an outcome into the blocks that `layout` prints.
They take its numbers from `figures`, which shows only supported digits, and users' words through `text`.
"""
