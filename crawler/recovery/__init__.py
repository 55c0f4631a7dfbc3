"""Uses earlier runs to schedule revisits, and to rebuild a lost frontier and scope."""
