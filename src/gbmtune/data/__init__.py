"""From the user's table to arrays. docs/data.md gives the rules that this package keeps."""
