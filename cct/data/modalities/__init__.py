"""The types of input that a model can read: tables, texts, images and vectors."""
