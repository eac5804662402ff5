"""The user's config: validated, then resolved into plain specs."""
