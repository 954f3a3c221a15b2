"""The judge: a model's opinion of a stored run, which changes no outcome."""
