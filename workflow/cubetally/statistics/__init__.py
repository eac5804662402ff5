"""Statistics as small states that merge. No I/O."""
