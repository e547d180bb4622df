"""What the importers of other programs' models share. Each is a table from foreign ops to our functions."""
