"""What the labs stand on: the running stack, exercise checks, displays and scoring."""
