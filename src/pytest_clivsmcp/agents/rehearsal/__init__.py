"""The scripted model: a loopback API that plays a task's script against the real agent."""
