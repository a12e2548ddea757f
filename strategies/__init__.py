"""One method a file. A strategy is named after its file."""
