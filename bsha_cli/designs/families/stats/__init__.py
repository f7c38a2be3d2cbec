"""Twin and family studies: kinship, NNLS and ReML."""
