"""A dataset's files: finding them, knowing them by their headers, and matching one with another.

Finding     search (paths and globs), labels, sheets, files (all three together)
Knowing     header, header_reading, header_codec, archive (all the headers), scanning (from a spec to an archive)
Matching    coordinates (the rules), partners (files to join), footprints (cells that two files share)
Aligning    alignment and joining, on reindexing, indexing and masks
"""
