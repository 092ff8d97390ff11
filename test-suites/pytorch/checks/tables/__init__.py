"""Tables of operators, each with a definition that does not use the kernel under test."""
