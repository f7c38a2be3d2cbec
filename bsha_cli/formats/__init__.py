"""Outside files, and our own HDF5 store."""
