"""Figures of the tables, and the page that shows them."""
