"""What a run keeps in `output/.cubetally/`."""
