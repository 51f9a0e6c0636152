"""What an op's record is made of: its signature, cases, axes, operands and planted bugs."""
