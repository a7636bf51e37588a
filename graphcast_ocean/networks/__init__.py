"""Neural networks on packed points. They know no variables, units or times."""
