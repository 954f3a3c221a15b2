"""One adapter per agent: its command line, and its stream as a neutral transcript."""
