"""Detection as a pure library: records in, alerts out, no sockets and no clock."""
