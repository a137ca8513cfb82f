"""Reading windows of picture files, without decoding the rest."""
