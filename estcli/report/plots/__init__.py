"""Pictures, drawn in the terminal or in a file."""
