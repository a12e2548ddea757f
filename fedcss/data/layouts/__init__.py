"""Recognising how a folder of data is laid out, for `fedcss init`. It is right, or it stops."""
