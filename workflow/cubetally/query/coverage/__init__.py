"""Which time steps the files lack, as far as headers tell: for `coverage`, `min_coverage` and the warning of them.

`series` sorts the files into series, `expected` finds the steps that one should have, and `counting` sums them by row.
"""
