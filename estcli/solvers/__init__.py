"""One module for each command, whose `solve` reads as its definition."""
