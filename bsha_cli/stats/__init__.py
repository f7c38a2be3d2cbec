"""Arrays in, arrays out; never a file."""
