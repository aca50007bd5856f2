"""What was declared, spelt out: one `Task` for each case, variant, variation and swept fault."""
