"""The vocabulary that every layer shares: fields, columns, draws, geometry and errors."""
