"""From located syntax to a numeric model."""
