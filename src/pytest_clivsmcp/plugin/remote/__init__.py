"""Workers that share no disk with the controller.

Such a worker runs trials in a scratch folder. Its `client` sends each step over a channel to a
`server` thread in the controller, which does it on the controller's disk. So there is still one
store, one budget and one stop rule.

A request is a method's name and its arguments. A reply is a kind and a value: "value" with what
the method returned, "os" with the number and text of an OSError, or "setup" with any other error.
"""
