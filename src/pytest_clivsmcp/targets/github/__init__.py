"""GitHub as a target: a private repository for each trial, on the real one or an embedded one."""
