"""The second stage. For one output, it finds the rows that the cuts need, and which of them are stored."""
