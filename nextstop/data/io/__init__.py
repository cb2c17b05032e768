"""Files, tables, object stores and stored formats."""
