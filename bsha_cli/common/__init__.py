"""What every layer shares: array types and errors."""
