"""The vocabulary of every layer: labels, payloads, seeds and errors."""
