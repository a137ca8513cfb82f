"""From paths to bytes. `listing` finds files and `files` reads them, on any store (see `base`)."""
