"""An online fault detector for MPI jobs. Its public interfaces are listed in docs/interfaces.md."""
