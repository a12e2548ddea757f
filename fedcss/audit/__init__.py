"""What a finished run leaked, measured where true membership is known."""
