"""The plan that both front ends build, and the choice of an operator for each step."""
