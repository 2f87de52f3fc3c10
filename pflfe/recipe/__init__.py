"""One recipe, which nothing alters: its keys, its only merge, what is built from it and what is stored of it."""
