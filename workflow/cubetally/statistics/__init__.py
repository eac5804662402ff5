"""Statistics as small states that merge."""
