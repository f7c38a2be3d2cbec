"""Each way of relating people has a package here. The rest of bsha knows a design only as a `Design`."""
