"""Images that a table lists, and the reader of tables."""
