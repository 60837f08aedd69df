"""What /proc says of the ranks and of whoever takes their cores."""
