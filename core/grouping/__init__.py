"""Group the replies to one request: by their short answer where they have one, otherwise by meaning."""
