"""The Hub's repositories and cards, and what a model's config.json says."""
