"""The server: selecting, aggregating and stepping."""
