"""What the headers of all files say, and the checks across files that come before any heavy work."""
