"""Workers that share no disk with the controller.

Each works in a scratch folder, and has a channel of its own to the controller. A thread there does
what the worker would have done on the controller's disk, so the store, the budget and the stop
rule stay whole. A request is a method's name and its arguments; the reply is a kind and a value.
"""
