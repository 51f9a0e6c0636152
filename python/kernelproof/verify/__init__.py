"""One case: place its operands between guards, make the call, judge it, and give a row."""
