"""One module for each command, which reads, computes and writes."""
