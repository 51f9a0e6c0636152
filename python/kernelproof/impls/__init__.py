"""What is under test. Nothing here knows an op's mathematics."""
