"""Turns the blocks of one file into partials.

1. `QueryLayout` (layout.py) cuts each query's cells into blocks, and finds those with a selected cell.
2. `reduce_queries` (reduction.py) groups the queries that can share their reads, and deals their blocks out to threads.
3. On a thread, a `Block` (reading.py) reads each variable once, and each query's `Reducer` (reducer.py) turns the
   block into partials.
4. Back on the calling thread, each query's `Collector` (collector.py) combines those in the order of the blocks.
"""
