"""A dataset's files: finding them, knowing them by their headers, and matching one with another.

Finding     search (paths and globs), labels, sheets, files (all three together)
Knowing     header, header_reading, header_codec, archive (all the headers), concatenation, scanning (from a spec)
Doubting    latitudes, repeats (what one file holds twice)
Matching    coordinates (the rules), partners (files to join), footprints (cells that two files share)
Aligning    alignment and joining, on reindexing, indexing, masks and mismatches
Computing   computed (variables that are expressions of others)
"""
