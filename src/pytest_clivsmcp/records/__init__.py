"""The types that every layer shares, and the readers of the files that users write."""
