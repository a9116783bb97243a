"""The paper's benchmark (§4, §5): question sets, their evaluation, and the Wikidata generator."""
