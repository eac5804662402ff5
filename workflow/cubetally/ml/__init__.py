"""Training samples, and a DataLoader for them.

Entry       samples, options (its arguments)
Planning    planning, on series, windows (along `dim`), tiles (across it) and layout (a sample's arrays)
Reading     cache, blocks, coordinates, normalization, given_statistics
PyTorch     loader, sampler, order
"""
