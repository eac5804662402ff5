"""Training samples, and a DataLoader for them."""
