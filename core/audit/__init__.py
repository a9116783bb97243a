"""Check a prompt against answers that a judge has labelled, and correct it."""
