"""The method: stratify, estimate, prompt, sample, measure."""
