"""The extractors that our mel kernel computes. To add one, write its file, and list it in ../__init__.py."""
