"""OpenTelemetry spans as reported evidence, whether they come from a file or from a live agent."""
