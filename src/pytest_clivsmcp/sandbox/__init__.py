"""A trial's folders, environment, confinement and process lifetime, and the tool cache."""
