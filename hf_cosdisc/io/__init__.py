"""Files, the rows of tables, and the errors of the Hub."""
