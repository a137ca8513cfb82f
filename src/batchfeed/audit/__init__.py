"""What the commands find out about a data set and a run, apart from how they print it."""
