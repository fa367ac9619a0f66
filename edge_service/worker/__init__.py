"""The process that reads one device and scores its stations."""
