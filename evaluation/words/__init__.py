"""Words in context: same or different, change, and nearest words."""
