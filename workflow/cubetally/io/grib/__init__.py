"""Reads GRIB 1 and 2 through ecCodes, with cfgrib's names for variables and coordinates.

framing (where each field lies), messages (ecCodes), simple_packing, index (what each is), grids, variables
"""
