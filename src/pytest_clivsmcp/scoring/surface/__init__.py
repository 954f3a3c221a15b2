"""Verdicts on tool calls: did the agent stay on its arm's surface?"""
