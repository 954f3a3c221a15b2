"""One sentence on each of our own words, for the --help texts that use them."""

ARM = "An arm is one way of giving the agent a tool, such as a CLI or an MCP server."
TRIAL = "A trial is one task done once in one arm, and a run is a folder of trials' results."
SURFACE = "An arm's surface is the set of tools and programs that the agent may use in it."
REHEARSAL = "A rehearsal is a free run, in which a script plays the model."
