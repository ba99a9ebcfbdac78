"""Random starting `points`, sized by dimensional analysis (`magnitudes`) and placed at the data (`centres`)."""
